"""File events, used only to wake the poll loop early. A network file system sends none, so nothing depends on them."""

import contextlib
import os
import select
import socket
from collections.abc import Iterable

from watchdog.events import FileCreatedEvent, FileModifiedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

_MOST_FOLDERS = 16  # each costs a thread, and one of the 128 inotify instances that the user's job may want too


class Wakeups(FileSystemEventHandler):
    def __init__(self) -> None:
        # With glibc before 2.30, a thread's timed wait goes by the wall clock, and so lasts on if that is set back.
        self._bell, self._cord = socket.socketpair()
        self._cord.setblocking(False)
        self._changed: set[str] = set()
        self._created = False
        self._folders: set[str] = set()
        self._observer = Observer()
        self._observer.start()

    def listen(self, folders: Iterable[str]) -> None:
        for folder in folders:
            if folder not in self._folders and len(self._folders) < _MOST_FOLDERS and os.path.isdir(folder):
                self._folders.add(folder)
                with contextlib.suppress(OSError):
                    self._observer.schedule(
                        self, folder, event_filter=[FileCreatedEvent, FileModifiedEvent, FileMovedEvent]
                    )

    def on_any_event(self, event: FileSystemEvent) -> None:
        self.ring(os.fsdecode(event.src_path), not isinstance(event, FileModifiedEvent))

    def ring(self, path: str, is_new: bool) -> None:
        self._changed.add(path)
        self._created |= is_new
        with contextlib.suppress(OSError):  # it has rung often enough
            self._cord.send(b"!")

    def wait(self, seconds: float) -> None:
        """Until a file changes, at most."""
        if select.select([self._bell], [], [], max(seconds, 0))[0]:
            self._bell.recv(1 << 20)

    def take(self) -> tuple[set[str], bool]:
        """The files that changed since the last call, and whether any is new."""
        changed, created, self._changed, self._created = self._changed, self._created, set(), False
        return set(changed), created

    def close(self) -> None:
        self._observer.stop()
        self._bell.close()
        self._cord.close()
