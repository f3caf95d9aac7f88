"""Runs as files for other tools. Nothing is sampled."""
