"""Checks that need an environment of their own. The Makefile runs them."""
