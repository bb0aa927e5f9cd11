"""Reads what runs did: their events, stories and files, and how two compare."""
