"""Where a person steps into a run: decisions, answers, messages and rework."""
