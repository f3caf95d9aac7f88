"""Text in; rows, events and config out. Knows no store and no screen."""
