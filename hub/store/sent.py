"""Where the copies of sent logs lie, and what is noted of them and of their senders.

sent/ORIGIN/mirror/PATH     a copy, under the path that the log has on the sender's machine
sent/ORIGIN/logs/…json      a `LogNote` for each log
sent/ORIGIN/senders/…json   a sender's last word; the file's time is when that came
"""

import contextlib
import json
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from hub.store.files import decode_name, digest, encode_name, fresh_status, put
from hub.store.sharing import make_folder, share
from hub.store.stale import read_file

FOLDER, MIRROR = "sent", "mirror"
SILENT_S = 20.0  # four of a sender's heartbeats
_PLACE = re.compile(rf"/{FOLDER}/([^/]+)/{MIRROR}(/.*)", re.DOTALL)
_UNREADABLE = (OSError, ValueError, msgspec.ValidationError)


class Place(NamedTuple):
    origin: str
    name: str  # the path on the sender's machine

    def path_in(self, store: Path) -> str:
        return f"{origin_folder(store, self.origin)}/{MIRROR}{os.fsdecode(encode_name(self.name))}"


def origin_folder(store: Path, origin: str) -> Path:
    return store / FOLDER / os.fsdecode(encode_name(origin))


def place_of(path: str) -> Place | None:
    """Of a copy, by whichever way its store was reached."""
    found = _PLACE.search(path)
    return Place(*(decode_name(os.fsencode(part)) for part in found.groups())) if found else None


def origin_of(path: str) -> str | None:
    return place.origin if (place := place_of(path)) else None


@dataclass(frozen=True)
class LogNote:
    root: str  # the folder that the run's name counts from
    explicit: bool
    source: str  # from which the last copy was begun
    sender: str


def note_path(store: Path, place: Place) -> Path:
    return origin_folder(store, place.origin) / "logs" / f"{digest(place.name)}.json"


def read_note(store: Path, place: Place) -> LogNote | None:
    with contextlib.suppress(*_UNREADABLE):
        return msgspec.convert(json.loads(read_file(note_path(store, place))), LogNote)
    return None


def write_note(store: Path, place: Place, note: LogNote) -> None:
    make_folder(origin_folder(store, place.origin), "logs")
    put(note_path(store, place), json.dumps(vars(note)).encode())


@dataclass(frozen=True)
class Contact:
    heard: float = 0  # Unix time
    has_left: bool = False  # and said so
    behind: dict[str, int] = field(default_factory=dict)  # bytes, by a log's name

    def is_silent(self, now: float) -> bool:
        return not self.has_left and now - self.heard > SILENT_S

    def is_there(self, now: float) -> bool:
        return not (self.has_left or self.is_silent(now))


def _contact_path(store: Path, origin: str, sender: str) -> Path:
    return origin_folder(store, origin) / "senders" / f"{digest(sender)}.json"


def read_contact(store: Path, origin: str, sender: str) -> Contact:
    path = _contact_path(store, origin, sender)
    try:
        heard = fresh_status(str(path)).st_mtime
    except OSError:
        return Contact(has_left=True)
    with contextlib.suppress(*_UNREADABLE, TypeError):  # it is being written
        return msgspec.convert(json.loads(read_file(path)) | {"heard": heard}, Contact)
    return Contact(heard)


def write_contact(store: Path, origin: str, sender: str, *, has_left: bool, behind: dict[str, int]) -> None:
    """In place, which a full disk still allows."""
    path = _contact_path(store, origin, sender)
    if is_new := not path.exists():
        make_folder(path.parent.parent, path.parent.name)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(json.dumps({"has_left": has_left, "behind": behind}).encode())
        file.truncate()
    if is_new:
        share(path)
    os.utime(path, (time.time(),) * 2)  # a file server's clock may be wrong
