"""The files of one log on the sender's machine: the live one, and those that were rotated from its path."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from hub.errors import reason
from hub.send.local_file import Archive, LocalFile, Unwanted, is_packed, log_of, open_plain
from hub.sources.families import classify, rotations
from hub.store.files import FileSignature, file_signature, fresh_status, signature_of
from hub.store.stale import is_stale
from hub.words import spell


class Unsettled(Exception):
    """The files changed while they were read, or are about to."""


class LogFiles:
    def __init__(self, path: str) -> None:
        self.path = path
        self.missed: list[str] = []  # in words: what will not be sent, though the rest is
        self._renamed: str | None = None
        self._archive: Archive | None = None

    def live_path(self) -> str:
        return self.path

    def older_paths(self) -> list[str]:
        """Oldest first."""
        rotated = [other for other in rotations(self.path) if log_of(other) == self.path]
        renamed = [self._renamed] if self._renamed and self._renamed not in rotated else []
        return sorted(rotated, key=lambda other: classify(other).order) + renamed

    def listing(self) -> dict[str, FileSignature]:
        listed = {}
        for path in self.older_paths():
            with self.passing_over(path), contextlib.suppress(FileNotFoundError):
                listed[path] = signature_of(fresh_status(path))
        return listed

    def is_as_listed(self, listed: dict[str, FileSignature]) -> bool:
        """But for growth."""
        return [(path, found[0]) for path, found in self.listing().items()] == [
            (path, found[0]) for path, found in listed.items()
        ]

    def trace(self, inode: int, holds_the_log: Callable[[LocalFile], object]) -> None:
        """Look for a live file that has left its path under any other name. The inode is only a hint."""
        with contextlib.suppress(OSError, Unwanted), os.scandir(os.path.dirname(self.path)) as entries:
            for entry in (entry for entry in entries if entry.inode() == inode and log_of(entry.path) != self.path):
                with open_plain(entry.path) as file:
                    self._renamed = entry.path if holds_the_log(file) else self._renamed

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[LocalFile]:
        try:
            if not is_packed(path):
                with open_plain(path) as file:
                    yield file
                return
            if not self._archive or signature_of(self._archive.status) != file_signature(path):
                self.close_archive()
                self._archive = Archive(path)
            archive = self._archive
            yield LocalFile(archive.status, archive.read)
            # While a file is being packed, it is still there itself.
            if archive.is_broken and not os.path.exists(os.path.splitext(path)[0]):
                self.missed.append(f"{spell.short_path(path)} is a damaged archive, so not all of it can be sent.")
        except OSError as error:
            self.close_archive()
            raise Unsettled if isinstance(error, FileNotFoundError) else error from None

    def close_archive(self) -> None:
        archive, self._archive = self._archive, None
        if archive:
            archive.close()

    @contextlib.contextmanager
    def passing_over(self, path: str) -> Iterator[None]:
        """An old file that cannot be read must not hold up the live one."""
        try:
            yield
        except Unwanted as why:
            self.missed.append(f"{spell.short_path(path)} is not sent, since {why}.")
        except OSError as error:
            if is_stale(error):
                raise
            self.missed.append(f"{spell.short_path(path)} is not sent, since it cannot be read ({reason(error)}).")
