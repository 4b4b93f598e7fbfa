"""Frozen networks, a file for each family, and the blocks that tasks train beside them."""
