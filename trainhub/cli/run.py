"""`trainhub run`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from trainhub.cli.common import warn
from trainhub.cli.options import FormatOption, FormatsOption, StoreOption
from trainhub.cli.sidecar import LogOption, NotifyOption, TensorBoardOption, beside_a_job, sending_beside_a_job


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The training command.")],
    run: Annotated[str | None, typer.Option("--run", metavar="NAME", help="The run to start, or to add to.")] = None,
    log: LogOption = None,
    format: FormatOption = None,
    formats: FormatsOption = None,
    tensorboard: TensorBoardOption = None,
    notify: NotifyOption = None,
    store: StoreOption = None,
    to: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the output to this hub, and use no store.")
    ] = None,
    origin: Annotated[str | None, typer.Option(metavar="NAME", help="With --to. [default: this host's name]")] = None,
    token_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --to. [default: $TRAINHUB_WRITE_TOKEN]")
    ] = None,
) -> None:
    """Start a training command with the sidecar attached."""
    from hub.ingest.job_wrapper import run_command

    script = next((word for word in command if word.endswith((".py", ".sh"))), command[0])
    options: dict[str, object] = {"run": run, "format": format, "tensorboard": tensorboard}
    name = run or Path(script).stem
    unused: Mapping[str, object]
    if to is None:
        unused, why = {"origin": origin, "token-file": token_file}, "has no effect without --to"
        sidecar = beside_a_job(name, log, store, options, formats, notify)
    else:
        of_the_hub = {
            "format": format,
            "formats": formats,
            "tensorboard": tensorboard,
            "notify": notify,
            "store": store,
        }
        unused, why = of_the_hub, "has no effect with --to; give it to the hub's `trainhub serve`"
        sidecar = sending_beside_a_job(name, log, to, origin, token_file, run)
    for flag in filter(unused.get, unused):
        warn(f"--{flag} {why}.")
    code = run_command(command, sidecar)
    if sys.stderr.isatty():
        warn(f"The output is in {sidecar.log}; `trainhub show` on it says how the job went.")
    os._exit(code)  # Python would exit with 120 if a warning of ours could not be flushed
