"""Tells people when a run fails, stalls, spikes, slows down or finishes."""
