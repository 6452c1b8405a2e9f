"""Errors, logging, atomic files, hashing, HTTP, downloads and redaction."""
