"""What the package exports: each function is one command's work."""
