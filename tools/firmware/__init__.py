"""Boards and a noisy line, for the bridge's tests and its benchmark."""
