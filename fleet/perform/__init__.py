"""Internal. Carries out the core's actions and reports what happened as events."""
