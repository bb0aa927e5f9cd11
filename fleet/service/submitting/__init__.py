"""Takes one job in, and holds what a batch's rows go through too: options, targets and admission."""
