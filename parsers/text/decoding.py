"""Bytes to text, for a line of a log, a file's name or a formats file."""

# Latin-1 takes any bytes, so a stray one costs one character and nothing is left to a statistical guess.
_ENCODINGS = ["utf-8", "gbk", "latin-1"]


def to_text(raw: bytes) -> str:
    if raw.isascii():  # the same in all of them, and bs4 takes 0.1 s to load
        return raw.decode()
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(raw, _ENCODINGS).unicode_markup or ""
