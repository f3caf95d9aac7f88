"""Whether a file is text, going by its first bytes."""

from __future__ import annotations

import json
import re
from functools import lru_cache

HEAD = 8192
# Control codes that no terminal is sent, and the private characters that random bytes give as UTF-16.
_NOT_TEXT = re.compile("\0+|[\x01-\x06\x0b\x0e-\x1a\x1c-\x1f\ue000-\uf8ff]")


def wide_encoding(head: bytes) -> str | None:
    """Only UTF-16 counts: the NULs with which a truncated log may begin pass for UTF-32."""
    encoding = json.detect_encoding(head)
    return encoding if encoding.startswith("utf-16") else None


@lru_cache(maxsize=128)  # a live log is opened for each step
def is_text(head: bytes) -> bool:
    text = head.decode(wide_encoding(head) or "latin-1", "replace")
    return len(_NOT_TEXT.findall(text)) <= max((len(text) - text.count("\0")) * 0.04, 4)
