"""What serve, watch and run have in common."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainhub.cli.common import warn

if TYPE_CHECKING:
    from hub.ingest.job_wrapper import HubCommand
    from hub.ingest.watch import Listener

PollOption = Annotated[float, typer.Option(metavar="SECONDS", min=0.01, help="How often to look at an active log.")]
TensorBoardOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Keep a live TensorBoard export here.")]
NotifyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", envvar="TRAINHUB_NOTIFY", help="Send alerts here: http(s), or Apprise."),
]
LogOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Append the output here. [default: in the store]")]
POLL_S = 0.25


def make_listeners(tensorboard: Path | None, notify: list[str] | None) -> "list[Listener]":
    listeners: list[Listener] = []
    if notify:
        from hub.alerts.notifier import Notifier

        listeners += [Notifier(url, warn) for url in notify]
    if tensorboard:
        from hub.exports.tensorboard import LiveExport

        listeners.append(LiveExport(tensorboard, warn))
    return listeners


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the interrupted code may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # Slurm's warning before the time limit is meant for the job
        signal.signal(number, signal.SIG_IGN)
    return stop


def hub_command(
    log: Path, options: dict[str, object], formats: list[str] | None, notify: list[str] | None
) -> "HubCommand":
    # -P keeps a `hub` or `parsers` folder in the job's directory from shadowing ours.
    command = [sys.executable, "-P", "-m", "trainhub", "watch", str(log.absolute())]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += [f"--formats={file}" for file in formats or ()]
    if notify != os.environ.get("TRAINHUB_NOTIFY", "").split():  # those stay out of `ps`, and the hub inherits them
        command += [f"--notify={url}" for url in notify or ()]
    return lambda began, now: [*command, "--attached", str(began), str(now)]
