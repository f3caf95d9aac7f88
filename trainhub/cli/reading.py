"""Commands that read logs once: ingest, parse and formats."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from hub.errors import HubError
from hub.words.spell import plural
from trainhub.cli.common import (
    FormatOption,
    FormatsOption,
    JsonOption,
    RunOption,
    StoreOption,
    choose_formats,
    do_without_pandas,
    open_store,
    warn,
)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        # In a batch job's log, a line for each tenth, and only of a long wait.
        import time

        last = [time.monotonic(), 0.0]

        def note(done: int, total: int) -> None:
            if time.monotonic() - last[0] > 5 and done >= last[1] + total / 10:
                last[:] = time.monotonic(), done
                warn(f"Read {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

        yield note
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def ingest(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders, globs, or - for standard input.")
    ],
    run: RunOption = None,
    format: FormatOption = None,
    formats: FormatsOption = None,
    again: Annotated[bool, typer.Option("--again", help="Read from the start, and rebuild a damaged run.")] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", min=1, help="Processes, for many logs. [default: up to 4]")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="tcp://HOST:PORT", help="A Dask cluster to read on.")] = None,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Read what is new in logs into the store."""
    if not scheduler:
        do_without_pandas()
    from hub.analysis.overview import Catalogue
    from hub.ingest import once
    from trainhub.cli.tables import print_runs

    hub, choice = open_store(store), choose_formats(format, formats)
    paths = [str(once.save_input(sys.stdin.buffer, hub.path / "logs")) if path == "-" else path for path in paths]
    with _progress_bar() as progress:
        outcome = once.ingest(
            paths, hub, choice, run=run, again=again, processes=jobs, scheduler=scheduler, progress=progress
        )
    sound = print_runs(Catalogue(hub), outcome.runs, json) if outcome.runs else True
    if outcome.passed_over and outcome.runs:
        warn(
            f"Passed over {plural(outcome.passed_over, 'file')} with no training log "
            "(a checkpoint folder counts as one)."
        )
    for message in dict.fromkeys([*outcome.notes, *map(str, outcome.errors)]):
        warn(message)
    raise typer.Exit(int(bool(outcome.errors) or not sound))


def parse(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Files, or - for standard input.")],
    format: FormatOption = None,
    formats: FormatsOption = None,
) -> None:
    """Print each log's steps, events, config and cause as JSON, with no store."""
    do_without_pandas()
    from hub.analysis.cause import cause_of
    from hub.analysis.summary import warnings
    from hub.ingest.once import nothing_in, read_log, save_input
    from hub.plain import records, to_json

    choice, failed = choose_formats(format, formats), False
    for path in logs:
        reading: dict[str, object] = {
            "path": path,
            "format": None,
            "steps": [],
            "events": [],
            "config": {},
            "cause": None,
        }
        try:
            with tempfile.TemporaryDirectory() if path == "-" else contextlib.nullcontext() as folder:
                run = read_log([str(save_input(sys.stdin.buffer, Path(folder))) if folder else path], choice)
        except HubError as error:
            warn(str(error))
            reading["error"], failed = str(error), True
        else:
            notes = warnings(run) + ([] if any(a.told.is_training for a in run.attempts) else [str(nothing_in(path))])
            for note in notes:
                warn(note)
            reading |= {"format": run.format, "steps": records(run.rows()), "events": records(run.events())}
            reading |= {"config": run.config, "cause": cause_of(run.attempts[-1]) if run.attempts else None}
            reading |= {"estimated": run.estimated, "warnings": notes}
        print(to_json(reading), flush=True)
    raise typer.Exit(int(failed))


def formats(formats: FormatsOption = None, json: JsonOption = False) -> None:
    """List the log formats: built in, plugged in, and your own."""
    from hub.ingest.format_choice import registry
    from hub.plain import to_json
    from trainhub.cli.tables import console, table

    known = registry(choose_formats(None, formats)).describe()
    if json:
        print(to_json(known, 2))
    else:
        console().print(table(["format", "from", "reads"], [list(entry.values()) for entry in known], wrap="reads"))
