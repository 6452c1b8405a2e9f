"""Detectors that need no training."""
