"""Internal. Everything that Fleet keeps in Redis; docs/storage.md is the map."""
