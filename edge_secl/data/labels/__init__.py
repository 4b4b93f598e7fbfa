"""Folders and tables, to a listing of labelled pictures."""
