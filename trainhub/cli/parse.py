"""`trainhub parse`."""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from hub.errors import HubError
from trainhub.cli.common import choose_formats, do_without_pandas, warn
from trainhub.cli.options import FormatOption, FormatsOption


def parse(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Files, or - for standard input.")],
    format: FormatOption = None,
    formats: FormatsOption = None,
) -> None:
    """Print each log's steps, events, config and cause as JSON, with no store."""
    do_without_pandas()
    from hub.analysis.cause import blame_for
    from hub.ingest.once import read_log, save_input
    from hub.ingest.task import nothing_in
    from hub.plain import records, to_json
    from hub.words.causes import explain
    from hub.words.notices import warnings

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
            notes = warnings(run) + ([] if run.is_training else [str(nothing_in(path))])
            for note in notes:
                warn(note)
            reading |= {"format": run.format, "steps": records(run.rows()), "events": records(run.events())}
            blame = blame_for(run.attempts[-1]) if run.attempts else None
            reading |= {"config": run.config, "cause": blame and explain(blame)}
            reading |= {"estimated": run.estimated, "warnings": notes}
        print(to_json(reading), flush=True)
    raise typer.Exit(int(failed))
