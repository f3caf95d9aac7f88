"""Tracebacks, and the signatures of known failures."""
