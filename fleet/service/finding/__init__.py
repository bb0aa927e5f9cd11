"""Finds and lists runs and batches, in Redis and in history."""
