"""Internal. Model APIs, one file per wire protocol."""
