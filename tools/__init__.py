"""Benchmarks and experiments. Not part of the installed package."""
