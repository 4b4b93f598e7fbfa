"""Answers from a model: the predictor, where it runs, and following a store as it changes."""
