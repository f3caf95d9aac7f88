"""The one loop from files to commits, and the commands' ways of driving it."""
