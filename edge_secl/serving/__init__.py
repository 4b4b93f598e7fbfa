"""Answers from a model: in a program, and over HTTP. Never imports torch."""
