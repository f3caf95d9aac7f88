"""File events, used only to wake the poll loop early. A network file system sends none, so nothing depends on them."""

import contextlib
import os
import threading
from collections.abc import Iterable

from watchdog.events import FileCreatedEvent, FileModifiedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

_MOST_FOLDERS = 16  # each costs a thread, and one of the 128 inotify instances that the user's job may want too


class Wakeups(FileSystemEventHandler):
    def __init__(self) -> None:
        self.bell = threading.Event()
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
        self._changed.add(os.fsdecode(event.src_path))
        self._created |= not isinstance(event, FileModifiedEvent)
        self.bell.set()

    def take(self) -> tuple[set[str], bool]:
        """The files that changed since the last call, and whether any is new."""
        self.bell.clear()
        changed, created, self._changed, self._created = self._changed, self._created, set(), False
        return set(changed), created

    def close(self) -> None:
        self._observer.stop()
