"""What a reader reports. Imports nothing else of ours, so the store and all above it may use it."""
