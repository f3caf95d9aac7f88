"""Reads logs once: into the store, or into memory."""

import contextlib
import fnmatch
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from hub.errors import HubError, NotALog, RunBusy, StoreUnwritable, unreadable
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice, rulebook
from hub.sources.discover import Job, discover
from hub.store.files import unique
from hub.store.folder import Store
from hub.store.reader import Run

_WORTH_PROCESSES = 32 << 20  # bytes beyond the largest job; below this, starting processes costs more than it saves
Advance = Callable[[int], None]


@dataclass
class Outcome:
    runs: list[str] = field(default_factory=list)
    errors: list[HubError] = field(default_factory=list)
    passed_over: int = 0  # files, and checkpoint folders, that are not logs
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Outcome") -> None:
        self.runs += [name for name in other.runs if name not in self.runs]
        self.errors += other.errors
        self.passed_over += other.passed_over
        self.notes += other.notes


def nothing_in(path: str) -> NotALog:
    return NotALog(
        f"{path} holds nothing of a training job; check that it is the job's output (`2>&1 | tee train.log`), or "
        "describe its step line in a file for --formats."
    )


def _missing(path: str) -> HubError:
    return HubError(f"{path} does not exist; check the path, or use `trainhub watch` to wait for it.")


def size_of(job: Job) -> int:
    total = 0
    for path in job.paths:
        with contextlib.suppress(OSError):
            total += os.path.getsize(path)
    return total


def ingest_job(job: Job, store: Path, choice: FormatChoice, again: bool, advance: Advance | None = None) -> Outcome:
    """The unit of work, whether here, in another process or on a cluster's worker."""
    try:
        follower = Follower(job, rulebook(choice), Store(store), again=again)
        follower.on_read = advance or follower.on_read
        with contextlib.closing(follower):
            follower.poll()
            follower.finish()
    except HubError as error:
        return Outcome(errors=[error])
    trouble = [follower.trouble[path] for path in job.paths if path in follower.trouble]
    not_logs = [error for error in trouble if isinstance(error, NotALog)]
    errors = [error for error in trouble if error not in not_logs]
    if follower.writer:
        name, aside = follower.writer.name, follower.writer.set_aside
        note = f"The run {name} was rebuilt from the logs given; its earlier Parquet files are kept in {aside}."
        return Outcome([name], errors, len(not_logs), [note] if aside else [])
    if job.explicit:
        return Outcome(errors=trouble or [nothing_in(job.paths[0])])
    return Outcome(errors=errors, passed_over=len(job.paths) - len(errors))


def ingest(
    paths: Sequence[str],
    store: Store,
    choice: FormatChoice,
    *,
    run: str | None = None,
    again: bool = False,
    processes: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    """One bad log never stops the others: what went wrong is in the outcome."""
    found = discover(paths, run, str(store.path))
    outcome = Outcome(errors=list(map(_missing, found.missing)), passed_over=found.passed_over)
    outcome.errors += [unreadable(error.filename, error) for error in found.unreadable]
    sizes = {job.key: size_of(job) for job in found.jobs}
    total, done, under_way = sum(sizes.values()), 0, 0

    def advance(size: int) -> None:
        nonlocal under_way
        under_way += size
        progress(min(done + under_way, total), total)

    if processes is None:
        processes = min(os.cpu_count() or 1, 4) if total - max(sizes.values(), default=0) > _WORTH_PROCESSES else 1
    results: Iterable[tuple[Job, Outcome]]
    if scheduler:
        from hub.ingest.cluster import on_cluster

        results = on_cluster(found.jobs, store, choice, again, scheduler)
    elif processes > 1 and len(found.jobs) > 1:
        results = _in_processes(sorted(found.jobs, key=lambda job: -sizes[job.key]), store, choice, again, processes)
    else:
        results = ((job, ingest_job(job, store.path, choice, again, advance)) for job in found.jobs)
    for job, result in results:
        outcome.add(result)
        done, under_way = done + sizes[job.key], 0
        progress(done, total)
    if not outcome.runs and not outcome.errors:
        outcome.errors.append(nothing_in(" ".join(paths)))
    return outcome


def _in_processes(
    jobs: list[Job], store: Store, choice: FormatChoice, again: bool, count: int
) -> Iterator[tuple[Job, Outcome]]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
    from multiprocessing import get_context

    with ProcessPoolExecutor(min(count, len(jobs)), get_context("spawn")) as pool:
        futures = {pool.submit(ingest_job, job, store.path, choice, again): job for job in jobs}
        try:
            for future in as_completed(futures):
                job = futures[future]
                try:
                    yield job, future.result()
                except BrokenExecutor:
                    yield job, ingest_job(job, store.path, choice, again)  # a process died; its last commit stands
        finally:
            pool.shutdown(cancel_futures=True)


def save_input(source: IO[bytes], folder: Path) -> Path:
    """Keep standard input as a log, in a place named after its content so that the same text is stored once."""
    folder.mkdir(parents=True, exist_ok=True)
    draft, digest = folder / f".{unique()}.tmp", hashlib.sha256()
    with draft.open("wb") as file:
        while piece := source.read(1 << 20):
            digest.update(piece)
            file.write(piece)
    path = folder / digest.hexdigest()[:12] / "stdin.log"
    path.parent.mkdir(exist_ok=True)
    return draft.replace(path)


def read_log(paths: Sequence[str], choice: FormatChoice) -> Run:
    """Read files as one run, with no store. Raises HubError for a file that cannot be read."""
    found = discover(paths, Path(paths[0]).stem or "run")
    if found.missing or not found.jobs:
        raise _missing(found.missing[0]) if found.missing else nothing_in(paths[0])
    follower = Follower(found.jobs[0], rulebook(choice), None)
    follower.poll()
    for error in follower.trouble.values():
        if not (isinstance(error, NotALog) and follower.sources):
            raise error
    return follower.in_memory()


def find_runs(references: Sequence[str], store: Store, choice: Callable[[], FormatChoice]) -> list[Run]:
    """Runs by name, by pattern, or by their log's path; what is new in such a log is ingested first."""
    runs: dict[str, Run] = {}
    for reference in references:
        if reference in store and not os.path.isfile(reference):
            found = [store.run(reference)]
        elif jobs := discover([reference], store=str(store.path)).jobs:
            found = [run for job in jobs if (run := _up_to_date(job, store, choice()))]
            if not found:
                raise nothing_in(reference)
        else:
            gone = store.run_of(Job([], [os.path.abspath(reference)]).key)
            found = [store.run(name) for name in fnmatch.filter(store.names(), reference) or [gone or reference]]
        runs |= {run.name: run for run in found}
    return list(runs.values())


def _up_to_date(job: Job, store: Store, choice: FormatChoice) -> Run | None:
    outcome = ingest_job(job, store.path, choice, again=False)
    name = outcome.runs[0] if outcome.runs else store.run_of(job.key)
    for error in outcome.errors:
        if isinstance(error, StoreUnwritable) or (isinstance(error, RunBusy) and not (name and name in store)):
            run = read_log(job.paths, choice)  # someone else's folder, say: looking needs no store
            run.manifest.name, run.facts = name or job.names[0], store.facts(name) if name else {}
            return run
        if not isinstance(error, RunBusy):
            raise error
    return store.run(name) if name and name in store else None
