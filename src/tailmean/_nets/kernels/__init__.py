"""Fast forms of some layers. All use of PyTorch's private operations is in this package."""
