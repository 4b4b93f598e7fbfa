"""The drift monitor: whether the parts that pass the camera are still like those that a task learned."""
