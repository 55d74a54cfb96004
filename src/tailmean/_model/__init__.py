"""The saved model, and what can be made from it."""
