"""Versions of a model on disk."""

from edge_secl.store.store import Store

__all__ = ["Store"]
