"""Tasks that name one of several classes."""
