"""Failure signatures as data, from our own file or a user's."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

ROLES = ("root", "fallback", "echo", "warning")
EVENT_KINDS = ("oom", "cuda_error", "nccl_error", "exception", "killed", "nan")


@dataclass(frozen=True)
class Signature:
    kind: str
    role: str
    text: tuple[str, ...]
    remedy: str
    event: str | None = None
    pattern: str = ""
    unless: str | None = None
    within: str | None = None  # a word that the traceback above must hold
    blames: bool = True

    def find(self, text: str, traceback: str) -> tuple[int, dict[str, str]] | None:
        """Where the phrase starts, and the pattern's named groups."""
        start = next((found for phrase in self.text if (found := text.find(phrase)) >= 0), None)
        if start is None or (self.unless and re.search(self.unless, text)):
            return None
        if self.within and self.within not in traceback:
            return None
        match = re.search(self.pattern, text)
        return (start, match.groupdict()) if match else None


def read_signature(table: dict[str, Any]) -> Signature:
    """Raises ValueError, saying what is wrong."""
    text = table.get("text", ())
    try:
        table = {"role": "root"} | table | {"text": (text,) if isinstance(text, str) else tuple(text)}
        signature = Signature(**table)
        re.compile(signature.pattern), re.compile(signature.unless or "")
    except (TypeError, re.error) as error:
        raise ValueError(str(error).removeprefix("Signature.__init__() ")) from None
    words = (signature.kind, signature.remedy, *signature.text)
    if not signature.text or not all(isinstance(word, str) and word for word in words):
        raise ValueError("`kind`, `text` and `remedy` must be text, and not empty")
    if signature.role not in ROLES:
        raise ValueError(f"`role` must be one of {', '.join(ROLES)}")
    if signature.event not in (None, *EVENT_KINDS):
        raise ValueError(f"`event` must be one of {', '.join(EVENT_KINDS)}")
    return signature


@cache
def built_in_signatures() -> list[Signature]:
    tables = tomllib.loads(files("parsers.failures").joinpath("signatures.toml").read_text(encoding="utf-8"))
    return list(map(read_signature, tables["signature"]))
