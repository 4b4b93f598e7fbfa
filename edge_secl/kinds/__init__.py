"""What a task answers: a folder for each kind, and what kinds share. `kind.py` says what a kind provides."""
