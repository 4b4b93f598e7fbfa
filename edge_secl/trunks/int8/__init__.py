"""Trunks in 8-bit arithmetic: measuring their ranges, and rounding their weights."""
