"""Internal. The periodic jobs that every worker runs."""
