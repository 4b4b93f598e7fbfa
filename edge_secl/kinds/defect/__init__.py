"""Tasks that find defects, learned from good parts alone."""
