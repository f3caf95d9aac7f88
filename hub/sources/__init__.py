"""A file's bytes: finding logs, telling which are one job, and reading what is new in them."""
