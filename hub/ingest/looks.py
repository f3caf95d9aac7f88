"""Looks into families of files, for the evidence that joins them. What has not changed is not read twice."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from hub.errors import HubError
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice
from hub.sources.generations import is_on_disk
from hub.sources.job import Job, family_of
from hub.sources.losses import Trace, traces
from hub.sources.unit import Unit
from hub.store.files import FileSignature, file_signature
from hub.store.folder import Store
from hub.store.manifest import CONSOLE, SETTINGS, Source
from hub.store.reader import Run

ENOUGH_LOSSES = 20
_MOST_BLOCKS = 8  # of a console; its first losses are enough, and it is read again when it is stored
_MOST_OF_A_BLOCK = 3 << 20

Signature = tuple[FileSignature | None, ...]


def signature(paths: list[str], status_of: Callable[[str], os.stat_result] = os.stat) -> Signature:
    return tuple(file_signature(path, status_of) for path in paths)


def is_young(found: list[Trace]) -> bool:
    """Whether more of it may yet show whose it is."""
    return (
        not found
        or max(len(trace.steps) + len(trace.validations.steps if trace.validations else ()) for trace in found)
        < ENOUGH_LOSSES
    )


class Look:
    """What a family's files hold just now."""

    def __init__(
        self, unit: Unit, choice: FormatChoice, series: str | None, meanwhile: Callable[[], None] | None
    ) -> None:
        self.signature = signature(unit.paths)
        job = Job([unit.family], unit.paths, explicit=unit.explicit)
        job.series = {} if series is None else dict.fromkeys(unit.paths, series)
        follower, self.traces = Follower(job, choice, None), list[Trace]()
        follower.meanwhile = meanwhile
        for _ in range(_MOST_BLOCKS):
            follower.poll(_MOST_OF_A_BLOCK if all(source.kind == CONSOLE for source in follower.sources) else None)
            run = follower.in_memory()
            self.traces = [trace for source in follower.sources for trace in traces(run, source)]
            is_console = all(source.kind == CONSOLE for source in follower.sources)
            if not follower.behind or (is_console and not is_young(self.traces)):
                break
        self.sources, self.is_whole, self.trouble = (
            follower.sources,
            not follower.behind,
            list(follower.trouble.values()),
        )
        for source in self.sources:
            source.state, source.open_rows = None, []


class Looks:
    def __init__(self, store: Store, choice: FormatChoice) -> None:
        self.store, self.choice = store, choice
        self.meanwhile: Callable[[], None] | None = None  # as a follower's
        self._files: dict[str, Look] = {}
        self._runs: dict[str, tuple[object, Run, dict[int, list[Trace]]]] = {}

    def at_files(self, unit: Unit, *, by_series: bool) -> Look:
        look = self._files.get(unit.family)
        if look is None or look.signature != signature(unit.paths):
            look = self._files[unit.family] = Look(
                unit, self.choice, unit.series if by_series else None, self.meanwhile
            )
        return look

    def run(self, name: str) -> Run | None:
        """None if it cannot be read, which is said where it is ingested or listed."""
        stamp = self.store.stamp(name)
        if name not in self._runs or self._runs[name][0] != stamp:
            try:
                self._runs[name] = stamp, self.store.run(name), {}
            except (HubError, OSError):
                return None
            for source in self._runs[name][1].manifest.sources:
                source.state = source.first_state = None
        return self._runs[name][1]

    def families(self, name: str) -> dict[str, list[Source]]:
        families: dict[str, list[Source]] = {}
        for source in run.manifest.sources if (run := self.run(name)) else ():
            if source.kind != SETTINGS:
                families.setdefault(family_of(source.path, source.series), []).append(source)
        return families

    def stored_traces(self, name: str, sources: list[Source]) -> list[Trace]:
        _, run, kept = self._runs[name]
        for source in (source for source in sources if source.id not in kept):
            with contextlib.suppress(HubError):  # compacted meanwhile, or damaged
                kept[source.id] = traces(run, source)
        return [trace for source in sources for trace in kept.get(source.id, ())]

    def refresh(self, unit: Unit) -> None:
        """Use the files of a stored family, if they were overwritten, or have grown since they had too little."""
        sizes = {source.path: source.size for source in unit.sources if source.present}
        now = zip(unit.paths, signature(unit.paths), strict=True)
        overwritten = [s for s in unit.sources if s.present and s.path in unit.paths and not is_on_disk(s)]
        has_grown = any(status and status[1] != sizes.get(path, 0) for path, status in now)
        if overwritten or (has_grown and is_young(unit.traces)):
            look, tie = self.at_files(unit, by_series=True), unit.sources[0].tie
            kept = {source.id for source in unit.sources if source.present and source.path in unit.paths}
            kept -= {source.id for source in overwritten}
            gone = [trace for trace in unit.traces if trace.source.id not in kept]
            unit.sources = [replace(source, tie=tie) for source in look.sources] or unit.sources
            unit.traces = gone + look.traces
