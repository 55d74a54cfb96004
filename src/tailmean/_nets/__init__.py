"""Backbones, their cut into a trunk and a branch, and small CNNs."""
