"""Takes what senders send, and tells the loop which copies there are and which of their bytes came promptly."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from hub.errors import HubError, reason
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice
from hub.ingest.mirror import Limits, Mirror, Refused, copies_in, holds
from hub.send.local_file import is_binary_log, log_of, open_plain
from hub.send.wire import Answer, Piece, Request
from hub.sources.discover import PROBE, Found, Given, is_settings, is_surely_log
from hub.sources.families import STATE, TABLE, classify
from hub.sources.job import Job
from hub.store import launches, sent
from hub.store.folder import Store
from hub.store.launches import Launch
from parsers.model.config import storable

# A new log is read when its sender has nothing more, so that the files of a job are first seen whole and together.
# These are the longest waits for that: if the log itself is whole, and if it is not.
_FOR_THE_OTHERS_S, _FOR_THE_REST_S = 5.0, 20.0
_PROMPT_S = 3.0


@dataclass
class _Arriving:
    sender: str
    until: float  # monotonic


class Inbox:
    def __init__(self, store: Store, choice: FormatChoice, limits: Limits, warn: Callable[[str], None]) -> None:
        self.store, self.choice, self.limits, self._warn = store, choice, limits, warn
        self.on_change: Callable[[str, bool], None] = lambda path, is_new: None
        self._mirrors: dict[str, tuple[Mirror, threading.Lock]] = {}
        # By the path of a log's latest copy.
        self._arriving: dict[str, _Arriving] = {}
        self._given: dict[str, Given] = {}
        self._prompt: dict[str, list[tuple[int, float]]] = {}  # the offset and time of each recent piece
        self._training: set[str] = set()
        self._warned: set[tuple[str, str]] = set()

    def found(self) -> Found:
        found, now = Found(), time.monotonic()
        copies = [path for origin in sorted((self.store.path / sent.FOLDER).glob("*")) for path in copies_in(origin)]
        for path in copies:
            if (arriving := self._arriving.get(log := log_of(path))) and now < arriving.until:
                continue
            self._arriving.pop(log, None)
            given = self._given.get(log) or self._given.setdefault(log, self._given_of(log))
            if is_settings(path) and not given.explicit:
                found.settings.append(path)
            else:
                found.files[path] = given
        return found

    def _given_of(self, log: str) -> Given:
        place = sent.place_of(log)
        if place and (note := sent.read_note(self.store.path, place)):
            return Given(place._replace(name=note.root).path_in(self.store.path).rstrip("/"), note.explicit)
        return Given(os.path.dirname(log), False)

    def prompt_from(self, path: str) -> int:
        """The offset from which a copy's lines were written just now, so that the time of reading says when."""
        return min((offset for offset, _ in self._recent(path)), default=sys.maxsize)

    def _recent(self, path: str) -> list[tuple[int, float]]:
        return [(offset, came) for offset, came in self._prompt.get(path, ()) if time.monotonic() - came < _PROMPT_S]

    def receive(self, request: Request, data: list[bytes]) -> list[Answer]:
        """`data` holds the bytes of each piece. The request has been checked but for its names."""
        new = Mirror(self.store.path, request.origin, self.limits), threading.Lock()
        mirror, lock = self._mirrors.setdefault(request.origin, new)
        with lock:
            mirror.look_anew()
            answers = [self._answer(mirror, request.sender, *one) for one in zip(request.pieces, data, strict=True)]
            with contextlib.suppress(OSError):  # an origin has no folder until it has a copy
                sent.write_contact(
                    self.store.path, request.origin, request.sender, has_left=request.is_leaving, behind=request.behind
                )
        for path, arriving in () if request.is_busy else list(self._arriving.items()):
            if arriving.sender == request.sender:
                self._arriving.pop(path, None)
                self.on_change(path, True)
        return answers

    def _answer(self, mirror: Mirror, sender: str, piece: Piece, data: bytes) -> Answer:
        try:
            return self._take(mirror, sender, piece, data)
        except Refused as refusal:
            why = str(refusal)
        except (NotADirectoryError, IsADirectoryError):
            why = "The hub has a file where this path has a folder, or the reverse; give another --origin."
        except OSError as error:
            why = f"The hub's store cannot be written ({reason(error)}); what it has acknowledged is safe."
        if (mirror.origin, why) not in self._warned:
            self._warned.add((mirror.origin, why))
            self._warn(f"A log from {mirror.origin} is refused. {why}")
        return Answer("refused", reason=why)

    def _take(self, mirror: Mirror, sender: str, piece: Piece, data: bytes) -> Answer:
        path, place = mirror.path_of(piece.name), sent.Place(mirror.origin, piece.name)
        note = self._adopted(place, piece, sender)
        written = time.time() - (0 if piece.is_prompt else min(piece.age_s, time.time()))
        answer = None
        if piece.action == "append" and piece.copy:
            if piece.copy.mark.size >= PROBE and not self._may_be_training(path, piece):
                return Answer("no_log", reason=f"its first {PROBE >> 20} MiB show no training")
            self._note_arrival(path, piece, piece.copy.mark.size, sender)
            if copy := mirror.append(path, piece.copy, data, written):
                answer = Answer("done", [copy])
        elif piece.action == "begin" and mirror.copies(path)[-1:] == [piece.copy][: bool(piece.copy)]:
            if note and note.sender != sender and piece.copy:
                return Answer("wait", reason=_TAKEN)
            self._prompt.pop(path, None)
            self._note_arrival(path, piece, 0, sender)
            root = piece.root if piece.name.startswith(piece.root.rstrip("/") + "/") else os.path.dirname(piece.name)
            note = sent.LogNote(root, piece.explicit, piece.source, sender)
            mirror.begin(path, data, written, note, keeps=piece.follows_rotation or self._is_worth_keeping(path))
            self._given.pop(path, None)
            self._training.discard(path)
            answer = Answer("done", mirror.copies(path), is_own=True)
        if not answer:
            answer = Answer("done" if piece.action == "ask" else "stale", mirror.copies(path))
            answer.is_own = bool(note and note.source == piece.source)
        if answer.outcome == "done":
            if sought := piece.sought:
                answer.holder = max((n for n, file in mirror.files(path).items() if holds(file, sought)), default=None)
            for launch in piece.launches:
                self._leave(launch, mirror.files(path))
            if piece.action != "ask" or piece.launches:
                self.on_change(path, piece.action == "begin" or bool(piece.launches))
        return answer

    def _adopted(self, place: sent.Place, piece: Piece, sender: str) -> sent.LogNote | None:
        """A log's note, which now names this sender unless another machine's is still at work on it."""
        note = sent.read_note(self.store.path, place)
        if note and note.sender != sender:
            contact = sent.read_contact(self.store.path, place.origin, note.sender)
            if note.source == piece.source or not contact.is_there(time.time()):
                sent.write_note(self.store.path, place, note := replace(note, sender=sender))
        return note

    def _note_arrival(self, path: str, piece: Piece, offset: int, sender: str) -> None:
        """Before the bytes are written, since the loop may read them at once."""
        self._prompt[path] = [*self._recent(path), (offset, time.monotonic())] if piece.is_prompt else []
        if path in self._arriving or piece.copy is None:
            waits_s = _FOR_THE_OTHERS_S if piece.is_last else _FOR_THE_REST_S
            before = self._arriving.get(path)
            until = time.monotonic() + waits_s
            self._arriving[path] = _Arriving(sender, min(until, before.until) if before and piece.is_last else until)

    def _is_worth_keeping(self, path: str) -> bool:
        """When it is overwritten. A document is written anew with all that it held, and a status file at each step."""
        place = classify(path)
        if is_binary_log(path) or is_settings(path) or place.sort in (STATE, TABLE) or path.endswith(".json"):
            return False
        return is_surely_log(path) or path.endswith(".jsonl") or bool(self.store.run_of(place.family))

    def _may_be_training(self, path: str, piece: Piece) -> bool:
        """A data set may lie beside the logs, under a name that a log might have."""
        if piece.explicit or is_surely_log(path) or is_binary_log(path) or classify(path).sort == STATE:
            return True
        if path not in self._training:
            trial = Follower(Job([piece.name], [path]), self.choice, None)
            with contextlib.suppress(HubError):
                trial.poll(PROBE)
            if not (trial.is_training or self.store.run_of(classify(path).family)):
                return False
            self._training.add(path)
        return True

    def _leave(self, launch: Launch, files: dict[int, str]) -> None:
        """As `run` would have, had the job written the copy."""
        flags = json.dumps(storable(json.loads(launch.flags))) if launch.flags else None
        for path in reversed(files.values()):
            with open_plain(path) as file:
                own = replace(launch, path=path, inode=file.status.st_ino, flags=flags)
                if own.end <= file.status.st_size and own.fits(path, own.inode, file.read):
                    launches.leave(self.store.path, own)
                    return


_TAKEN = (
    "Another machine or job is sending other bytes under this origin and name; give each its own --origin, or wait "
    f"{sent.SILENT_S:.0f} s if that one has just been killed."
)
