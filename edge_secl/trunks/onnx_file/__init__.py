"""A trunk from any image network that a user exported to ONNX."""
