"""Works out and delivers alerts on threads of its own, so that a dead endpoint never delays ingest."""

import contextlib
import hashlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from hub.alerts import delivery
from hub.alerts.rules import Memory, Undelivered, news
from hub.analysis.overview import Overview, overview
from hub.plain import to_json
from hub.store.files import put
from hub.store.reader import Run

RETRIES_S = (1, 2, 4, 8, 30, 60, 300, 900)
_TICK_S = 0.25
_LARGEST_OUTBOX = 100
_LAST_WORDS_S = 6.0


@dataclass
class _Watched:
    memory: Memory
    saved: bytes
    brief: Overview | None = None
    status: str = ""


class Notifier:
    """For one address. What has been told is kept in the run's folder, so a restart tells nothing twice."""

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        self.send, self.label, self.warn = delivery.sender(url), delivery.label(url), warn
        self.file = f"alerts-{hashlib.sha256(url.encode()).hexdigest()[:12]}.json"
        self._inbox: list[tuple[Run, bool]] = []
        self._runs: dict[str, _Watched] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def observe(self, run: Run, *, history: bool) -> None:
        """`history` marks a first reading of old lines, of which nothing is told."""
        self._inbox.append((run, history))

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(_LAST_WORDS_S)

    def _work(self) -> None:
        while True:
            last = self._stopping.wait(_TICK_S)
            latest: dict[str, Run] = {}
            while self._inbox:
                run, history = self._inbox.pop(0)
                if run.name not in self._runs:
                    self._guarded(self._recall, run, history)
                latest[run.name] = run
            for name, watched in self._runs.items():
                self._guarded(self._review, watched, latest.get(name), last)
            if last:
                return

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except Exception as error:  # if this thread died, a month of alerts would go with it
            self.warn(f"Alerts cannot be worked out just now: {error}")

    def _recall(self, run: Run, history: bool) -> None:
        assert run.folder is not None
        try:
            saved = (run.folder / self.file).read_bytes()
            self._runs[run.name] = _Watched(msgspec.convert(json.loads(saved), Memory), saved)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            memory = Memory()
            if history:
                news(overview(run), memory, hurry=True)
            self._runs[run.name] = _Watched(memory, b"")

    def _review(self, watched: _Watched, changed: Run | None, last: bool) -> None:
        memory = watched.memory
        brief = watched.brief = overview(changed) if changed else watched.brief
        if brief is None:
            return
        status = brief.pulse.status(brief.run)
        settling = status == "failed" and time.time() - brief.pulse.written < 30
        if changed or status != watched.status or settling:
            found = news(brief, memory, hurry=last)
            memory.outbox = [*memory.outbox, *map(Undelivered, found)][-_LARGEST_OUTBOX:]
            self._save(watched, brief.run)
        watched.status = status
        while memory.outbox and (last or memory.outbox[0].due <= time.time()):
            entry = memory.outbox[0]
            sent = self.send(entry.alert)
            if sent or entry.tries >= len(RETRIES_S):
                memory.outbox.pop(0)
            else:
                entry.due, entry.tries = time.time() + RETRIES_S[entry.tries], entry.tries + 1
            self._save(watched, brief.run)
            if not sent:
                self.warn(f"An alert could not be delivered to {self.label}; each is tried {len(RETRIES_S) + 1} times.")
                return

    def _save(self, watched: _Watched, run: Run) -> None:
        assert run.folder is not None
        if (text := to_json(watched.memory).encode()) != watched.saved:
            # With the store full, the alert matters more than the note of it.
            with contextlib.suppress(OSError):
                put(run.folder / self.file, text)
                watched.saved = text
