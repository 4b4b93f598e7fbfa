"""The model as plain arrays, its ONNX graph and its Gaussian heads. No torch, no files of its own."""
