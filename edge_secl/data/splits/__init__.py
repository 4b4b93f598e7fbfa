"""Checks the pictures of a listing, and divides them between training and validation."""
