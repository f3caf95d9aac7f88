"""Tokens a second, from the running totals of tokens and time in the Trainer's dicts."""

import math
from dataclasses import dataclass

from parsers.plugin import Values


@dataclass
class TokenSpeed:
    since: tuple[float, float] | None = None  # tokens and seconds

    def add_to(self, values: Values, *, resumed: bool) -> None:
        tokens, seconds = values.get("consumed_tokens", math.nan), values.get("train_runtime", math.nan)
        if not (0 <= tokens < math.inf and 0 < seconds < math.inf):
            return
        # Older versions divide all the tokens ever seen by the time since the resume.
        if resumed and math.isclose(values.get("mean_tokens_per_s", 0), tokens / seconds, rel_tol=0.01):
            del values["mean_tokens_per_s"]
        if self.since and tokens > self.since[0] and seconds > self.since[1]:
            elapsed = seconds - self.since[1]
            if float(f"{seconds:.4g}") == seconds and elapsed < 50 * 10 ** (math.floor(math.log10(seconds)) - 3):
                return  # version 5 prints four digits, so let the interval grow
            values["tokens_per_s"] = (tokens - self.since[0]) / elapsed
        self.since = tokens, seconds
