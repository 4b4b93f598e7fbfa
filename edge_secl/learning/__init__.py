"""The methods, one file each, and what they share. The only package that needs torch."""
