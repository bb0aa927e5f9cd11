"""`fleet.AgentRunner`: the core and the performers in the caller's own process, over a list in place of Redis."""
