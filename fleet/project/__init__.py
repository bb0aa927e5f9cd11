"""Internal. Turns a project folder into typed definitions."""
