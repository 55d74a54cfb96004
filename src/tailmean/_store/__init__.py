"""Atomic writes, and the only code that knows the paths inside a run folder."""
