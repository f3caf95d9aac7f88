"""What serve, watch and run have in common."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hub import signals
from hub.errors import HubError
from hub.paths import local_path
from trainhub.cli.common import warn

if TYPE_CHECKING:
    from hub.ingest.job_wrapper import Sidecar
    from hub.ingest.listeners import Listener

PollOption = Annotated[float, typer.Option(metavar="SECONDS", min=0.01, help="How often to look at an active log.")]
TensorBoardOption = Annotated[
    Path | None, typer.Option(metavar="DIR", readable=False, help="Keep a live TensorBoard export here.")
]
NotifyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", envvar="TRAINHUB_NOTIFY", help="Send alerts here: a webhook, or an Apprise URL."),
]
LogOption = Annotated[
    Path | None, typer.Option(metavar="FILE", readable=False, help="Append the output here. [default: in the store]")
]
POLL_S = 0.25


def make_listeners(tensorboard: Path | None, notify: list[str] | None) -> "list[Listener]":
    listeners: list[Listener] = []
    if notify:
        from hub.alerts.notifier import Notifier

        listeners += [Notifier(url, warn) for url in notify]
    if tensorboard:
        from hub.exports.tensorboard import LiveExport

        listeners.append(LiveExport(local_path(tensorboard, "--tensorboard"), warn))
    return listeners


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the interrupted code may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    signals.ignore(*signals.WARNINGS)
    return stop


@contextlib.contextmanager
def going_on() -> Iterator[None]:
    """Beside a job, a bad option costs only what that option would have given."""
    try:
        yield
    except HubError as error:
        warn(f"{error} The job and the hub go on without it.")


def beside_a_job(
    name: str,
    log: Path | None,
    store: str | None,
    options: dict[str, object],
    formats: list[str] | None,
    notify: list[str] | None,
) -> "Sidecar":
    """`name` is for a log that has none."""
    from hub.ingest.job_wrapper import Sidecar
    from hub.ingest.log_saver import default_log
    from hub.store.location import store_path

    folder = saved = None
    try:
        folder = store_path(store)
    except HubError as error:
        warn(f"{error} The job goes on, and only its log is saved.")
    with going_on():
        saved = log and local_path(log, "--log")
    saved = saved or default_log(folder, name)
    if not (folder and (saved == log or saved.is_relative_to(folder))):
        warn(f"The output is saved in {saved}.")
    # -P keeps a `hub` or `parsers` folder in the job's directory from shadowing ours.
    command = [sys.executable, "-P", "-m", "trainhub", "watch", str(saved.absolute()), "--attached"]
    command += [f"--{key}={value}" for key, value in (options | {"store": folder}).items() if value is not None]
    command += [f"--formats={file}" for file in formats or ()]
    if notify != os.environ.get("TRAINHUB_NOTIFY", "").split():  # those stay out of `ps`, and the hub inherits them
        command += [f"--notify={url}" for url in notify or ()]
    return Sidecar(saved.absolute(), folder, command if folder else None, warn)


def sending_beside_a_job(
    name: str, log: Path | None, to: str, origin: str | None, token_file: str | None, run: str | None
) -> "Sidecar":
    """The sender checks its own options, so that a bad one costs the job nothing."""
    from hub.ingest.job_wrapper import Sidecar
    from hub.ingest.log_saver import default_log
    from hub.send.job_note import remedy

    saved = None
    with going_on():
        saved = log and local_path(log, "--log")
    saved = (saved or default_log(None, name)).absolute()
    if not log or saved != log.absolute():
        warn(f"The output is saved in {saved}.")
    options = {"to": to, "origin": origin, "token_file": token_file and os.path.abspath(token_file), "run": run}
    command = [sys.executable, "-P", "-m", "hub.ingest.job_sending", json.dumps(options)]
    return Sidecar(saved, None, command, warn, remedy(str(saved), to, origin, options["token_file"]))
