"""From bytes to clean lines, and from lines to the numbers in them."""
