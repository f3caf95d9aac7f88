"""What the sender's loop remembers of one log. Times are monotonic."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from hub.send.outgoing import Outgoing
from hub.send.shortage import Shortage
from hub.store.files import FileSignature, file_signature

POLL_S, _SLOWEST_POLL_S = 0.1, 5.0
_SETTLED_S = 2.0  # a file changed more recently may change again under the same time stamp


@dataclass(eq=False)
class Followed:
    log: Outgoing
    is_known: bool  # we have seen the hub have all of it, or have seen it begin
    files: list[object] = field(default_factory=list)  # as the last scan found them, with the state of rotated ones
    seen: list[FileSignature | None] = field(default_factory=list)
    changed: float = -math.inf
    looked: float = -math.inf
    due: float = -math.inf
    waiting_since: float | None = None  # None while the hub has all
    not_before: float = -math.inf
    refusal: str | None = None
    may_pass: bool = False  # the refusal
    unwanted: str | None = None
    shortage: Shortage | None = None
    has_moved: bool = False  # any of its bytes, since we started

    def has_waited(self, seconds: float) -> bool:
        return self.waiting_since is not None and time.monotonic() - self.waiting_since > seconds

    @property
    def written(self) -> int:
        return max((seen[2] for seen in self.seen if seen), default=0)

    def wake(self) -> None:
        self.waiting_since = self.waiting_since or time.monotonic()

    def look(self, now: float) -> None:
        # A job goes on writing to a rotated file until it opens the new one.
        seen = [file_signature(path) for path in (self.log.files.live_path(), *self.log.older[-1:])]
        if seen != self.seen:
            self.log.must_list |= seen[1:] != self.seen[1:]
            self.seen, self.changed = seen, now
            if self.shortage:
                self.shortage.see(seen[0][1] if seen[0] else 0)
            self.wake()
        elif self.looked - self.changed < _SETTLED_S <= now - self.changed:
            self.wake()
        self.looked, self.due = now, now + min(max((now - self.changed) / 60, POLL_S), _SLOWEST_POLL_S)
