"""A model's networks in PyTorch, and the way from there to graphs for ONNX Runtime."""
