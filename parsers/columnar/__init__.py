"""The fast path: long stretches of steady lines are converted column by column."""
