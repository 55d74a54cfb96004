"""Which images belong together: one patient, one object or one picture."""
