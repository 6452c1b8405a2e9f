"""Detectors that can be fitted on the suite's train split."""
