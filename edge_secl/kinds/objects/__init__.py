"""The kind of task that finds and counts objects."""
