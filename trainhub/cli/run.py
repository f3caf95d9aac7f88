"""`trainhub run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from trainhub.cli.common import warn
from trainhub.cli.options import FormatOption, FormatsOption, StoreOption
from trainhub.cli.sidecar import LogOption, NotifyOption, TensorBoardOption, hub_command


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The training command.")],
    run: Annotated[str | None, typer.Option("--run", metavar="NAME", help="The run to start, or to add to.")] = None,
    log: LogOption = None,
    format: FormatOption = None,
    formats: FormatsOption = None,
    tensorboard: TensorBoardOption = None,
    notify: NotifyOption = None,
    store: StoreOption = None,
) -> None:
    """Start a training command with the sidecar attached."""
    from hub.ingest.job_wrapper import default_log, run_command
    from hub.store.location import store_path

    script = next((word for word in command if word.endswith((".py", ".sh"))), command[0])
    log = log or default_log(store_path(store), run or Path(script).stem)
    options: dict[str, object] = {"run": run, "format": format, "tensorboard": tensorboard, "store": store}
    code = run_command(command, log, hub_command(log, options, formats, notify), warn)
    if sys.stderr.isatty():
        warn(f"The output is in {log}; `trainhub show` on it says how the job went.")
    raise typer.Exit(code)
