"""The frozen pass, and the cache of its outputs."""
