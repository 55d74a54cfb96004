"""The verbs, as short compositions."""
