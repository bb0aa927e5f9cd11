"""Takes a batch in: checks its rows, sends them to Redis, or only estimates their cost."""
