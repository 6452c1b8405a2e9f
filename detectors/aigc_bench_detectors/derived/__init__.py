"""Detectors that read file metadata or other detectors' scores, and no pixels."""
