"""Notices bytes that were seen in a log and were gone before they could be sent."""

from __future__ import annotations

from dataclasses import dataclass

from hub.send.wire import Copy


@dataclass
class Shortage:
    """Counts from a moment at which the hub had all. It may count too little, since a file is not seen at all times."""

    held: int
    copies: int
    size: int  # of the live file, as last seen
    written: int = 0

    @classmethod
    def since(cls, copies: list[Copy]) -> Shortage:
        return cls(sum(copy.mark.size for copy in copies), len(copies), copies[-1].mark.size if copies else 0)

    def see(self, size: int) -> None:
        self.written += size - self.size if size >= self.size else size
        self.size = size

    def lost(self, copies: list[Copy]) -> int:
        """Once there is nothing left to send."""
        now = self.since(copies)
        was_removed = now.copies < self.copies or now.held < self.held
        return 0 if was_removed else max(self.written - (now.held - self.held), 0)
