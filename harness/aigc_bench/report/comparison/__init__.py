"""Renders a comparison of runs."""
