"""Figures, and the cards and sections that hold them."""
