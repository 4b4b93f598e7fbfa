"""The manual's figures. Run one from the checkout's root: `python -m tools.benchmarks.NAME`."""
