"""Fetch public data sets."""
