"""Sends logs to a hub. All but `bundle` runs on Python 3.9 with only the standard library."""
