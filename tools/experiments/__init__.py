"""The papers' experiments: `python -m tools.experiments.secl`, `.secl_scaling` and `.sparsegrow`."""
