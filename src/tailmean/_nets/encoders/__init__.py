"""Where a network comes from, and where it can be cut: timm, transformers and the small CNN."""
