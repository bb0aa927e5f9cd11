"""Internal. Claim, fold, decide, perform, commit."""
