"""Detectors that import an external model or its scores."""
