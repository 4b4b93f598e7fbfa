"""Benchmarks, experiments and checks. Not part of the installed package."""
