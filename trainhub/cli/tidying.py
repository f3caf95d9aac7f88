"""Commands that change the store or write runs elsewhere: set, rm, rename, export and report."""

import contextlib
import fnmatch
import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hub.errors import HubError
from hub.words.spell import plural
from trainhub.cli.common import (
    FormatsOption,
    RunArgument,
    StoreOption,
    do_without_pandas,
    find_run,
    find_runs,
    open_store,
    warn,
)

if TYPE_CHECKING:
    from hub.store.folder import Store
    from hub.store.reader import Run

SomeRuns = Annotated[
    list[str] | None, typer.Argument(metavar="RUN...", help="Names, patterns, logs or folders of logs.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Every run in the store.")]


class Target(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    parquet = "parquet"
    tensorboard = "tensorboard"


@contextlib.contextmanager
def _chosen(runs: list[str] | None, every: bool, store: str | None, formats: list[str] | None) -> "Iterator[list[Run]]":
    """With `every`, a damaged run is named and fails the command, but only after the others are written."""
    from hub.analysis.overview import Catalogue

    if not runs and not every:
        raise HubError("No run was given; name one or more, or give --all.")
    hub = open_store(store)
    found = {run.name: run for run in find_runs(runs or [], store, formats)}
    catalogue = Catalogue(hub)
    listings = catalogue.listings() if every else []
    for name in (row["name"] for row in listings if "error" not in row):
        found.setdefault(name, catalogue.get(name).run)
    if found:
        yield list(found.values())
    if damage := [row["error"] for row in listings if "error" in row]:
        raise HubError(" ".join(damage))
    if not found:
        raise HubError(f"The store {hub.path} has no runs; add some with `trainhub ingest PATH`.")


def _refuse_to_overwrite(out: str, runs: "list[Run]") -> None:
    for source in (source for run in runs for source in run.manifest.sources):
        if os.path.realpath(source.path) == os.path.realpath(out):
            raise HubError(f"{out} is one of the logs; choose another file with --out.")


def export(
    to: Annotated[Target, typer.Option(help="What to write.")],
    runs: SomeRuns = None,
    out: Annotated[str, typer.Option(metavar="PATH", help="A file, a folder for TensorBoard, or - for stdout.")] = "-",
    every: AllOption = False,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Include the rows that a restart abandoned.")
    ] = False,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Write every step to CSV, JSONL, Parquet or TensorBoard."""
    do_without_pandas()
    from hub.exports import tables, tensorboard

    if out == "-" and (to is Target.tensorboard or (to is Target.parquet and sys.stdout.isatty())):
        raise HubError(f"An export to {to} needs a place; give it with --out.")
    if superseded and to is Target.tensorboard:
        raise HubError("TensorBoard needs rising steps, so it cannot hold superseded rows; export those to csv.")
    with _chosen(runs, every, store, formats) as chosen:
        if to is Target.tensorboard:
            exports = [tensorboard.TensorBoardExport(Path(out)) for _ in chosen]
            for run, written in zip(chosen, exports, strict=True):
                written.update(run)
            warn(f"Exported {plural(len(chosen), 'run')}. To see every point:")
            print(tensorboard.command(Path(out), max(written.rows for written in exports)))
        elif out == "-":
            tables.WRITERS[to](chosen, sys.stdout.buffer, superseded)
        else:
            _refuse_to_overwrite(out, chosen)
            warn(f"Wrote {plural(len(chosen), 'run')} to {tables.write_file(to, chosen, Path(out), superseded)}.")


def report(
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write.")],
    runs: SomeRuns = None,
    every: AllOption = False,
    formats: FormatsOption = None,
    store: StoreOption = None,
) -> None:
    """Write one HTML file that opens offline."""
    from dashboards.report import render_report

    with _chosen(runs, every, store, formats) as chosen:
        _refuse_to_overwrite(str(out), chosen)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(render_report(chosen), encoding="utf-8", errors="replace")
        warn(f"Wrote {plural(len(chosen), 'run')} to {out}.")


def set_(
    run: RunArgument,
    facts: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="gpu=H100, note=...; KEY= removes one.")],
    store: StoreOption = None,
) -> None:
    """Record facts that the log lacks, and notes."""
    from hub.analysis.columns import zone
    from hub.store.facts import read_fact, set_facts

    given = {key: value for fact in facts for key, value in read_fact(fact).items()}
    if given.get("timezone") is not None and zone(given["timezone"]) is None:
        raise HubError(f"{given['timezone']} is not a time zone; write it as Asia/Shanghai or +08:00.")
    name = find_run(run, store).name
    set_facts(open_store(store), name, given)
    warn(f"Set {', '.join(given)} for {name}.")


def _stored_name(reference: str, store: "Store") -> str:
    """Unlike the commands that read, these must not ingest a log in order to find its run."""
    from hub.sources.families import classify

    return reference if reference in store else store.run_of(classify(os.path.abspath(reference)).family) or reference


def rm(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Names, patterns or logs.")],
    store: StoreOption = None,
) -> None:
    """Remove runs from the store. Their logs stay."""
    hub, names = open_store(store), dict[str, None]()
    for name in (_stored_name(run, hub) for run in runs):
        names |= dict.fromkeys([name] if name in hub else fnmatch.filter(hub.names(), name) or [name])
    for name in sorted(names, key=hub.__contains__):  # a misspelt name stops the command before anything goes
        hub.remove(name)
        warn(f"Removed {name}.")


def rename(run: RunArgument, name: Annotated[str, typer.Argument(metavar="NAME")], store: StoreOption = None) -> None:
    """Give a run another name."""
    hub = open_store(store)
    hub.rename(old := _stored_name(run, hub), name)
    warn(f"Renamed {old} to {name}.")
