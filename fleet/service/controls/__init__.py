"""Stops, holds, repeats or erases work that was submitted."""
