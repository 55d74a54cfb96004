"""The training loop, its objectives and its averagers."""
