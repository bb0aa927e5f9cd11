"""Internal. What a run does next, given what has happened to it: no I/O, no clock, no randomness."""
