"""One `learn`: validate, plan, read, extract, train, fit, commit. Nothing here imports torch."""
