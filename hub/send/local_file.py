"""A file on the sender's machine: its bytes, and whether it is of a kind that a hub reads."""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hub.errors import HubError
from hub.sources.discover import PROBE, WEIGHTS, is_settings, is_surely_log, may_be_log
from hub.sources.families import EVENTS, EXPORT, STATE, TABLE, WANDB, classify, unrotated
from hub.sources.heads import HEAD, is_text
from hub.store.files import READING, fresh_status
from hub.store.fingerprint import Read, read_at

_UNPACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_OPAQUE = ".zst"  # the standard library cannot unpack it, so it is sent as it is
_OF_TRAINING = re.compile(rb"loss|reward|step|iter|epoch|\d%\||" + "损失".encode())


class Unwanted(HubError):
    """A file is not of a kind that a hub reads."""


def log_of(path: str) -> str:
    """The path at which a rotated or packed file was written."""
    return path if path.endswith(_OPAQUE) else unrotated(path)[0]


def is_packed(path: str) -> bool:
    return os.path.splitext(path)[1] in _UNPACKERS


@dataclass
class LocalFile:
    status: os.stat_result
    read: Read


@contextlib.contextmanager
def open_plain(path: str) -> Iterator[LocalFile]:
    # Even to open a pipe disturbs its writer.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise Unwanted("it is not a regular file")
    with open(os.open(path, READING), "rb", buffering=0) as file:
        yield LocalFile(os.fstat(file.fileno()), partial(read_at, file))


class Archive:
    """Unpacks into a temporary file as far as it is read, since each seek back would start an archive over."""

    def __init__(self, path: str) -> None:
        try:
            unpacker = importlib.import_module(_UNPACKERS[os.path.splitext(path)[1]])
        except ImportError as error:
            raise OSError(errno.ENOTSUP, f"This Python has no {error.name}", path) from None
        self.status = fresh_status(path)
        self._packed, self._plain, self._size = unpacker.open(path), tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._has_ended = self.is_broken = False

    def read(self, offset: int, length: int) -> bytes:
        """A broken archive ends where it breaks, as one does that is still being written."""
        while self._size < offset + length and not self._has_ended:
            try:
                piece = self._packed.read1(1 << 16)
            except Exception as error:  # each library that unpacks has errors of its own
                if getattr(error, "errno", None):  # the disk's fault, not the archive's
                    raise
                piece, self.is_broken = b"", True
            self._plain.seek(self._size)
            self._size += self._plain.write(piece)
            self._has_ended = not piece
        return read_at(self._plain, offset, length)

    def close(self) -> None:
        self._packed.close()
        self._plain.close()


def is_binary_log(path: str) -> bool:
    return classify(path).sort in (EVENTS, WANDB, EXPORT) or (path.endswith(_OPAQUE) and is_surely_log(path))


def is_document(path: str) -> bool:
    """Such a file is written anew with all that it held, so its earlier forms are of no use."""
    return is_binary_log(path) or is_settings(path) or classify(path).sort in (STATE, TABLE) or path.endswith(".json")


def why_unwanted(path: str, read: Read, *, explicit: bool) -> str | None:
    """A file that is not named like a log leaves the machine only if it has a word of training in it."""
    if os.path.splitext(path)[1].lower() in WEIGHTS:
        return "it is named like weights"
    if is_binary_log(path):
        return None
    if not (may_be_log(path) or is_surely_log(path) or is_settings(path)):
        return "its name is that of code, notes or results"
    if not is_text(read(0, HEAD)):
        return "it is binary"
    if explicit or is_surely_log(path) or is_settings(path) or classify(path).sort == STATE:
        return None
    return None if _OF_TRAINING.search(read(0, PROBE).replace(b"\0", b"").lower()) else "it shows no training"
