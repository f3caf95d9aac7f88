"""One module for each page, with its layout and its callbacks."""
