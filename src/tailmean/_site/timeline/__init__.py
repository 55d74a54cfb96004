"""Logs and predictions files, period by period."""
