"""The model as plain arrays, and its ONNX graph. No torch, no files of its own."""
