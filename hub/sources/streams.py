"""Opens a log as UTF-8 bytes, whatever it was packed or saved as. Offsets everywhere count these bytes."""

import codecs
import contextlib
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from hub.errors import NotALog
from parsers.text.cells import MAX_DEPTH

MAX_DOCUMENT = 256 << 20
_SNIFF = 8192
_PIECE = 1 << 20
_CONTROLS = bytes(set(range(1, 32)) - set(b"\a\b\t\n\f\r\x1b"))
_ONE_LINE_STATE = re.compile(rb'\s*\{[^\n]*"log_history": ?\[ ?[{\]]')


@dataclass
class Stream:
    file: IO[bytes]
    status: os.stat_result
    plain: bool  # read straight from the file, which may change under us
    errors: tuple[type[Exception], ...] = ()
    truncated: bool = False

    def read(self, offset: int, length: int) -> bytes:
        """Fewer bytes only at the end. A broken archive ends where it breaks."""
        if not self.errors:
            self.file.seek(offset)
            return self.file.read(length)
        pieces: list[bytes] = []
        try:
            self.file.seek(offset)
            while length and (piece := self.file.read1(length)):  # type: ignore[attr-defined]
                pieces.append(piece)
                length -= len(piece)
        except self.errors:
            self.truncated = True
        return b"".join(pieces)


def _unpacker(magic: bytes) -> tuple[Callable[[IO[bytes]], Any], type[Exception]] | None:
    if magic.startswith(b"\x1f\x8b"):
        import gzip
        import zlib

        return gzip.open, zlib.error
    if re.match(rb"BZh\d(?:1AY&SY|\x17rE8P)", magic):
        import bz2

        return bz2.open, OSError
    if magic.startswith(b"\xfd7zXZ\0"):
        import lzma

        return lzma.open, lzma.LZMAError
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.open, zstd.ZstdError
    return None


@contextlib.contextmanager
def open_log(path: str) -> Iterator[Stream]:
    """Raises OSError, or NotALog for what is not text."""
    with contextlib.ExitStack() as stack:
        # Opening a pipe would otherwise wait for its writer.
        file = stack.enter_context(open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)))
        stream = Stream(file, os.fstat(file.fileno()), plain=True)
        if not stat.S_ISREG(stream.status.st_mode):
            raise NotALog(f"{path} is not a regular file; to read a pipe, give - and send it to standard input.")
        if unpacker := _unpacker(stream.read(0, 16)):
            file.seek(0)
            stream = Stream(
                stack.enter_context(unpacker[0](file)), stream.status, False, (EOFError, OSError, unpacker[1])
            )
        head = stream.read(0, _SNIFF)
        if encoding := _wide_encoding(head):
            stream = _transcode(stream, encoding, stack.enter_context(tempfile.TemporaryFile()))
            head = stream.read(0, _SNIFF)
        if _is_binary(head):
            raise NotALog(f"{path} is a binary file; give the text that the job printed, such as slurm-123.out.")
        if _ONE_LINE_STATE.match(head):
            stream = _indent(path, stream, stack.enter_context(tempfile.TemporaryFile()))
        yield stream


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    sample = head[:200]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(sample) >= 20 and max(even, odd) > len(sample) * 0.35 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_binary(head: bytes) -> bool:
    text = head.replace(b"\0", b"")
    scattered_nuls = len(re.findall(rb"\0+", head))
    return len(text) - len(text.translate(None, _CONTROLS)) + scattered_nuls > max(len(text) * 0.04, 4)


def _transcode(stream: Stream, encoding: str, target: IO[bytes]) -> Stream:
    decoder, offset = codecs.getincrementaldecoder(encoding)("replace"), 0
    while piece := stream.read(offset, _PIECE):
        target.write(decoder.decode(piece).encode())
        offset += len(piece)
    return Stream(target, stream.status, False, truncated=stream.truncated)


def _indent(path: str, stream: Stream, target: IO[bytes]) -> Stream:
    """A trainer_state.json on one line, laid out as the Trainer writes it."""
    data = stream.read(0, MAX_DOCUMENT + 1)
    if len(data) > MAX_DOCUMENT:
        raise NotALog(f"{path} is a JSON document past the limit of {MAX_DOCUMENT >> 20} MiB; save it indented.")
    try:
        document = json.loads(data)
        level, depth = [document], 0
        while level := [item for item in level if isinstance(item, dict | list)]:
            if (depth := depth + 1) > MAX_DEPTH:
                raise RecursionError
            level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    except RecursionError:
        raise NotALog(f"{path} is a JSON document nested past the limit of {MAX_DEPTH} deep.") from None
    except ValueError:
        return stream
    target.write(json.dumps(document, indent=2).encode() + b"\n")
    return Stream(target, stream.status, False)
