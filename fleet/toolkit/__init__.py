"""Internal. What a tool is, the registry of tools, and running commands."""
