"""Finds the runs that a user means by a name, a pattern or a path."""

import fnmatch
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hub.errors import FormatLacking, HubError, RunBusy, StoreUnwritable
from hub.ingest.format_choice import FormatChoice
from hub.ingest.once import read_log
from hub.ingest.reading import Reading
from hub.ingest.task import ingest_job, nothing_in
from hub.sources.discover import Job, discover
from hub.sources.families import classify
from hub.store.folder import Store
from hub.store.reader import Run


@dataclass
class Finder:
    """Given a log's path, it first ingests what is new there."""

    store: Store
    choose_formats: Callable[[], FormatChoice]  # called only if a log is read, since loading formats takes time
    warn: Callable[[str], None]

    def all(self, references: Sequence[str]) -> list[Run]:
        return list({run.name: run for reference in references for run in self._meant_by(reference)}.values())

    def one(self, reference: str) -> Run:
        first, *others = self.all([reference])
        if others:
            raise HubError(
                f"{reference} holds {len(others) + 1} runs, such as {first.name}; name one, or compare them."
            )
        return first

    def _meant_by(self, reference: str) -> list[Run]:
        store = self.store
        if reference in store and not os.path.isfile(reference):
            return [store.run(reference)]
        if jobs := discover([reference], store=str(store.path)).jobs:
            choice = self.choose_formats()
            if found := [run for job in jobs if (run := self._up_to_date(job, choice))]:
                return found
            raise nothing_in(reference)
        return [store.run(name) for name in fnmatch.filter(store.names(), reference) or [stored_name(reference, store)]]

    def _up_to_date(self, job: Job, choice: FormatChoice) -> Run | None:
        store, outcome = self.store, ingest_job(job, self.store.path, choice, again=False)
        name = outcome.runs[0] if outcome.runs else store.run_of(job.key)
        for note in outcome.notes:
            self.warn(note)
        for error in outcome.errors:
            if isinstance(error, StoreUnwritable) or (isinstance(error, RunBusy) and not (name and name in store)):
                return self._read_beside_the_store(job, choice, name)
            if isinstance(error, FormatLacking):
                self.warn(str(error))
            elif not isinstance(error, RunBusy):
                raise error
        return store.run(name) if name and name in store else None

    def _read_beside_the_store(self, job: Job, choice: FormatChoice, name: str | None) -> Run:
        """The store may be someone else's, and looking at a log needs none."""
        stored = self.store.run(name) if name and name in self.store else None
        for source in stored.manifest.sources if stored else ():
            if stored and (refusal := Reading(source, choice).refusal(source.path)):
                self.warn(str(refusal))
                return stored
        run = read_log(job.paths, choice)
        run.manifest.name, run.facts = name or job.names[0], self.store.facts(name) if name else {}
        return run


def stored_name(reference: str, store: Store) -> str:
    """The run of this name, or the one that has read this path. Nothing is ingested to find it."""
    return reference if reference in store else store.run_of(classify(os.path.abspath(reference)).family) or reference
