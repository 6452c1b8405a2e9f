"""Paired changes between runs, and the release gate."""
