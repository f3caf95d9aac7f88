"""Hides secrets in config values and in text from logs."""

import re
from typing import Any

MASK = "***"
_EXCERPT = 400  # characters

_SECRET = (
    r"(?:secret(?:[_-]?(?:access[_-]?)?(?:key|id))?|passw(?:or)?d|passphrase|credentials?|authorization|webhook(?:_url)?"
    r"|(?:api|access|private|auth|wandb|license|account)[_-]?key(?:[_-]?id)?"
    # A tokenizer's special tokens and per-token settings are not secrets.
    r"|(?<!pad_)(?<![be]os_)(?<!eod_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!per[_ -])(?<!mask_)(?<!task_)token)"
)
_KEY = re.compile(rf"{_SECRET}$", re.IGNORECASE)
_PAIR = re.compile(
    rf"""(?P<key>{_SECRET}(?:['"]?\ {{0,60}}+[:=]\ {{0,4}}+|\ \.{{1,60}}+\ )
          |--[\w-]{{0,40}}?{_SECRET}(?:['"],)?\ {{1,4}}+)
        (?P<lead>['"]?(?:Bearer\ |Basic\ )?)(?!(?:None|null|True|False)\b|-)(?:"[^"]*+"|[^\s'",;]++)""",
    re.IGNORECASE | re.VERBOSE,
)
_BARE = re.compile(r"\b(?:hf_|sk-|ghp_|glpat-|xox[bp]-)[\w-]{20,}+|(?<=://)[^/\s:@]{1,100}+:[^/\s@]{1,200}+(?=@)")


def mask_text(text: str) -> str:
    return _BARE.sub(MASK, _PAIR.sub(rf"\g<key>\g<lead>{MASK}", text))


def excerpt(text: str, start: int = 0) -> str:
    """A line as events and clues quote it. Masking comes first, so that the cut cannot hide a secret from it."""
    return mask_text(text[start : start + 4 * _EXCERPT]).strip()[:_EXCERPT]


def mask_value(key: str, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if _KEY.search(key):
        return MASK
    return mask_text(value) if isinstance(value, str) else value
