"""Readers of files that are no console."""
