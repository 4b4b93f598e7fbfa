"""Tasks that name one of several classes.

Three words recur here. A *row* is one mean in the task's Gaussian; a class has one, or several once classes were
joined. A *nudge* is a small change of light and position, and a picture's *twin* is its nudged copy.
"""
