"""Fleet's built-in tools."""
