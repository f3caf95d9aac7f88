"""What a sender and a hub say to each other.

A request is one zlib stream: a line of JSON, then the bytes of each piece. A piece names the copy that it was made for,
and changes nothing if the hub's is another by now. So a request may be lost or repeated at any point.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hub.store.fingerprint import Read, head_before, tail_before
from hub.store.launches import Launch

VERSION = 1
ROUTE = "/api/send"
MOST_PACKED, MOST_UNPACKED, MOST_PIECES = 2 << 20, 4 << 20, 200
ORIGIN = re.compile(r"\w[\w.@+-]{0,62}")
ORIGIN_RULE = "up to 63 letters, digits and _ . @ + -, beginning with a letter or digit"

# What became of a piece. `stale`: the copy was not as the sender thought. `no_log`: the hub has seen enough of the file
# to know that it holds no training. `wait`: a refusal that may soon end by itself.
Outcome = Literal["done", "stale", "no_log", "wait", "refused"]


@dataclass(frozen=True)
class Mark:
    """How the first `size` bytes of a file are known again."""

    size: int
    head: str
    tail: str

    @classmethod
    def of(cls, size: int, read: Read) -> Mark:
        return cls(size, head_before(size, read), tail_before(size, read))

    def is_in(self, read: Read) -> bool:
        return head_before(self.size, read) == self.head and tail_before(self.size, read) == self.tail


@dataclass(frozen=True)
class Copy:
    """A log gets a further one whenever it is rotated or overwritten."""

    number: int
    mark: Mark

    @classmethod
    def load(cls, said: dict[str, Any]) -> Copy:
        mark = said["mark"]
        return cls(said["number"], Mark(mark["size"], mark["head"], mark["tail"]))


@dataclass
class Piece:
    name: str  # the log's absolute path where it is written
    root: str  # the folder that its run's name counts from
    explicit: bool  # the user named the file itself
    source: str  # tells it from another machine's file of that name
    action: Literal["ask", "append", "begin"] = "ask"
    copy: Copy | None = None  # to append to, or after which to begin
    length: int = 0
    age_s: float = 0  # since the file was last written; the two machines' clocks may differ
    is_prompt: bool = False  # its lines were written just now
    is_last: bool = False  # the sender has no more of this log
    follows_rotation: bool = False
    sought: Mark | None = None  # asks whether a copy begins with these bytes
    launches: list[Launch] = field(default_factory=list)


@dataclass
class Request:
    origin: str
    sender: str  # the same after a restart
    pieces: list[Piece] = field(default_factory=list)
    behind: dict[str, int] = field(default_factory=dict)  # bytes, for each log that has been waiting for a while
    is_busy: bool = False  # more follows at once
    is_leaving: bool = False
    version: int = VERSION


@dataclass
class Answer:
    outcome: Outcome
    copies: list[Copy] = field(default_factory=list)  # all, oldest first; but after an append only that one
    reason: str = ""
    is_own: bool = False  # the last copy was begun from this source
    holder: int | None = None  # the copy that begins with what was sought


def pack(request: Request, data: Sequence[bytes]) -> bytes:
    return zlib.compress(b"".join([json.dumps(request, default=vars).encode(), b"\n", *data]), 3)


def answers_in(reply: bytes) -> list[Answer]:
    """Raises ValueError, LookupError or TypeError for what no hub has said."""
    return [
        Answer(said["outcome"], list(map(Copy.load, said["copies"])), said["reason"], said["is_own"], said["holder"])
        for said in json.loads(reply)["answers"]
    ]
