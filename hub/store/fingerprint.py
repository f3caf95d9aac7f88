"""How a place in a log is known again: by a hash of the bytes just before it."""

import hashlib
from collections.abc import Callable
from typing import IO

WINDOW = 4096  # step lines end alike, so a short window would not tell two runs apart
Read = Callable[[int, int], bytes]  # from an offset, a length


def read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def window_before(end: int, read: Read) -> bytes:
    return read(max(end - WINDOW, 0), min(end, WINDOW))


def head_before(end: int, read: Read) -> str:
    return hash_of(read(0, min(end, WINDOW)))


def tail_before(end: int, read: Read) -> str:
    return hash_of(window_before(end, read))
