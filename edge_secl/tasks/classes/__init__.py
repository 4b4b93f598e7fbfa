"""The kind of task that names one of several classes."""
