"""Figures, and the area of charts that every page has."""
