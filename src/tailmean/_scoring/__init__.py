"""Metrics, calibration and analyses: arrays in, numbers out."""
