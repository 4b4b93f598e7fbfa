"""How filters are trained, a folder for each paper. The only package that needs torch."""
