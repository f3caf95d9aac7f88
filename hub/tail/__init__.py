"""From files on disk to commits in the store."""
