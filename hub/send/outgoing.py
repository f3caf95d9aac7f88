"""One log on its way to the hub: which of its bytes go next.

A log is a path with the files that were rotated from there. Files are matched to the hub's copies by content, so the
sender keeps nothing on disk, and a rotation costs no byte twice.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from dataclasses import replace
from typing import NamedTuple

from hub.send.job_note import JobNote, read_note, retire_note, write_note
from hub.send.local_file import LocalFile, Unwanted, is_binary_log, is_packed, open_plain, why_unwanted
from hub.send.log_files import LogFiles, Unsettled
from hub.send.wire import Answer, Copy, Mark, Piece
from hub.sources.discover import Given
from hub.sources.families import log_of_run
from hub.store.files import FileSignature, decode_name, signature_of
from hub.store.fingerprint import WINDOW
from hub.store.launches import Launch
from hub.store.stale import looks_again
from hub.words import spell

_HOLE_PATIENCE_S = 5.0


class Offer(NamedTuple):
    piece: Piece
    data: bytes = b""
    rotated: FileSignature | None = None  # of the file that it is about, unless that is the live one


class Outgoing:
    def __init__(self, files: LogFiles, given: Given, machine: str, job: JobNote | None = None) -> None:
        path = self.path = files.path
        self.files, self.job = files, job or read_note(path) or JobNote()
        name, root = (log_of_run(self.job.run), "/") if self.job.run else (path, given.root)
        self.ask = Piece(_portable(name), _portable(root), given.explicit, self.job.fresh or f"{machine}:{path}")
        self.copies: list[Copy] = []
        self.is_sure = False  # of the copies
        self.older: list[str] = []  # as last listed
        self.must_list = True
        self._is_wanted = self._is_own = False
        self._done: dict[FileSignature, int] = {}  # the rotated files that the hub has, each with its copy
        self._not_held: FileSignature | None = None
        self._live_copy = self.job.copy
        self._inode: int | None = None
        self._hole: tuple[int, float] = 0, math.inf  # up to where NULs have been waited for, and since when
        self._delivered: set[Launch] = set()

    @looks_again
    def offer(self, room: int) -> Offer | None:
        """None if the hub has all. Raises OSError, Unwanted or Unsettled."""
        with contextlib.ExitStack() as stack:
            live = None
            with contextlib.suppress(FileNotFoundError):
                live = stack.enter_context(open_plain(self.files.live_path()))
            if not self._is_wanted and not self._has_something(live):
                return None
            if not self.is_sure:
                return Offer(self.ask)
            # A short copy proves little: what follows a rotation may begin with the same few bytes.
            copy = self._copy_of_live(live) if live and live.status.st_ino == self._inode else None
            if live and copy and copy.mark.size >= WINDOW and not self.must_list:
                return self._of_live(live, room, 0)
            return self._of_all(live, room)

    def _has_something(self, live: LocalFile | None) -> bool:
        self.older = [] if live and live.status.st_size else self.files.older_paths()
        for path in reversed(self.older):
            with self.files.passing_over(path), self.files.open(path) as file:
                if file.read(0, 1):
                    why = self._why_unwanted(file)
                    break
        else:
            if not (live and live.status.st_size):
                return bool(self._launches())
            why = self._why_unwanted(live)
        if why:
            self.files.close_archive()
            raise Unwanted(why)
        self._is_wanted = True
        return True

    def _why_unwanted(self, file: LocalFile) -> str | None:
        return None if self.job.launches else why_unwanted(self.path, file.read, explicit=self.ask.explicit)

    def _of_all(self, live: LocalFile | None, room: int) -> Offer | None:
        self.must_list = True
        if self._inode and not (live and live.status.st_ino == self._inode):
            self.files.trace(self._inode, self._copy_of_live)
        self._inode = live.status.st_ino if live else None
        listed, reached, offer = self.files.listing(), 0, None
        self.older = list(listed)
        for index, (path, found) in enumerate(listed.items()):
            if found in self._done:
                reached = max(reached, self._done[found])
            else:
                with self.files.passing_over(path), self.files.open(path) as file:
                    offer, reached = self._of_rotated(file, room, reached, index)
            if offer:
                break
        is_live = offer is None
        offer = offer or (self._of_live(live, room, reached) if live else None)
        if not self.files.is_as_listed(listed):
            raise Unsettled
        if is_live:
            self.must_list = bool(offer and offer.piece.action == "begin")
            self._done = {found: number for found, number in self._done.items() if found in listed.values()}
            self.files.close_archive()
        return offer

    def _matchable(self) -> list[Copy]:
        is_any = self._is_own or not self.job.fresh
        return [copy for copy in self.copies if is_any or copy.number == self._live_copy]

    def _copy_of_live(self, live: LocalFile, reached: int = 0) -> Copy | None:
        """Another sender may have begun a later copy under our name, and ours must not start over for that."""
        copies = self._matchable()
        candidates = [copy for copy in copies[:-1] if reached < copy.number == self._live_copy] + copies[-1:]
        return next((copy for copy in reversed(candidates) if copy.mark.is_in(live.read)), None)

    def _longest_in(self, file: LocalFile, first: int = 0) -> Copy | None:
        held = (copy for copy in self._matchable() if copy.number >= first and copy.mark.is_in(file.read))
        return max(held, key=lambda copy: (copy.mark.size, copy.number), default=None)

    def _of_rotated(self, file: LocalFile, room: int, reached: int, index: int) -> tuple[Offer | None, int]:
        """`reached` is the copy of the file before this one. Returns that of this one too."""
        found, copy = signature_of(file.status), self._longest_in(file, reached)
        if not file.read(copy.mark.size if copy else 0, 1):
            self._done[found] = reached = copy.number if copy else reached
            return None, reached
        # copytruncate may have left a shorter file than we had sent.
        longest = max((copy.mark.size for copy in self._matchable()), default=0)
        if found != self._not_held and longest and not file.read(longest - 1, 1):
            return Offer(replace(self.ask, sought=Mark.of(_size(file), file.read)), rotated=found), reached
        offer = self._bytes(file, copy, room, reached)._replace(rotated=found)
        if not copy and self.copies and reached < self.copies[-1].number and self._has_later(index, reached):
            self.files.missed.append(
                f"{spell.short_path(self.older[index])} is not sent, since the hub has later parts of its log; to have "
                "all of it sent anew, `trainhub rm` the run there."
            )
            self._done[found] = reached
            return None, reached
        return offer, reached

    def _has_later(self, index: int, reached: int) -> bool:
        for path in [*self.older[index + 1 :], self.files.live_path()]:
            with contextlib.suppress(Unsettled, OSError, Unwanted), self.files.open(path) as file:
                if (copy := self._longest_in(file, reached + 1)) and copy.mark.size:
                    return True
        return False

    def _of_live(self, live: LocalFile, room: int, reached: int) -> Offer | None:
        copy, launches = self._copy_of_live(live, reached), self._launches()
        self._live_copy = copy.number if copy else self._live_copy
        if not live.read(copy.mark.size if copy else 0, 1):
            if copy or not any(launch.exit_code for launch in launches):  # to fail without a word is a run too
                return Offer(replace(self.ask, launches=launches)) if copy and launches else None
        elif not copy and (why := self._why_unwanted(live)):
            raise Unwanted(why)
        offer = self._bytes(live, copy, room, reached)
        end = (copy.mark.size if copy else 0) + len(offer.data)
        offer.piece.is_last = end >= live.status.st_size
        offer.piece.launches = [launch for launch in launches if launch.end <= end or offer.piece.is_last]
        return offer

    def _launches(self) -> list[Launch]:
        return [launch for launch in self.job.launches if launch not in self._delivered]

    def _bytes(self, file: LocalFile, copy: Copy | None, room: int, reached: int) -> Offer:
        offset, age_s = copy.mark.size if copy else 0, max(time.time() - file.status.st_mtime, 0)
        data = file.read(offset, room)
        if copy and not copy.mark.is_in(file.read):
            raise Unsettled
        if 0 in data and age_s < 60 and not is_binary_log(self.path):
            data = self._before_hole(data, offset, file.status.st_size)
        last = self.copies[-1] if self.copies else None
        piece = replace(
            self.ask, action="append" if copy else "begin", copy=copy or last, length=len(data), age_s=age_s
        )
        piece.follows_rotation = bool(last and last.number == reached)
        return Offer(piece, data)

    def _before_hole(self, data: bytes, offset: int, size: int) -> bytes:
        """NFS may show NULs where another host's write has not arrived yet."""
        if offset >= self._hole[0] or size < self._hole[0]:
            self._hole = size, time.monotonic()
        if time.monotonic() - self._hole[1] > _HOLE_PATIENCE_S:
            return data[: self._hole[0] - offset]
        if not data[0]:
            raise Unsettled
        return data[: data.index(0)]

    def hear(self, offer: Offer, answer: Answer) -> None:
        piece = offer.piece
        if answer.outcome not in ("done", "stale"):
            self.is_sure = False  # so that the next try costs a question, and no bytes
            return
        if answer.outcome == "done" and piece.action == "append":
            self.copies = [answer.copies[0] if copy == piece.copy else copy for copy in self.copies]
        else:
            if not {copy.number for copy in self.copies} <= {copy.number for copy in answer.copies}:
                self._done, self._live_copy = {}, None  # the run has been removed
            self.copies, self._is_own, self.is_sure, self.must_list = answer.copies, answer.is_own, True, True
        if answer.outcome != "done":
            return
        if piece.action != "ask" and not offer.rotated:
            self._live_copy = answer.copies[-1].number
            if self.job.run and self.job.copy != self._live_copy:
                self.job.copy = self._live_copy
                write_note(self.path, self.job)
        if piece.sought and offer.rotated:
            self._not_held = offer.rotated
            self._done |= {offer.rotated: answer.holder} if answer.holder else {}
        self._delivered.update(piece.launches)
        if piece.launches and self.job.launches[-1].exit_code is not None and not self._launches():
            retire_note(self.path, self.job)

    def unsent(self) -> int:
        """In bytes, as far as is known; an archive counts as packed."""
        total = 0
        for path in [*self.files.older_paths(), self.files.live_path()]:
            with contextlib.suppress(OSError, Unwanted), open_plain(path) as file:
                if signature_of(file.status) not in self._done:
                    copy = None if is_packed(path) else self._longest_in(file)
                    total += max(file.status.st_size - (copy.mark.size if copy else 0), 0)
        return total


def _portable(path: str) -> str:
    return decode_name(os.fsencode(path))


def _size(file: LocalFile) -> int:
    """Unpacked. A plain file's own size is where the count begins."""
    size = file.status.st_size if file.read(file.status.st_size - 1, 1) else 0
    while piece := file.read(size, 1 << 20):
        size += len(piece)
    return size
