"""Commands that keep running: serve, watch and run."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hub.errors import HubError
from trainhub.cli.common import (
    FormatOption,
    FormatsOption,
    RunOption,
    StoreOption,
    choose_formats,
    do_without_pandas,
    open_store,
    warn,
)

if TYPE_CHECKING:
    from hub.ingest.job_wrapper import HubCommand
    from hub.ingest.watch import Listener, Watcher

PollOption = Annotated[float, typer.Option(metavar="SECONDS", min=0.01, help="How often to look at an active log.")]
TensorBoardOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Keep a live TensorBoard export here.")]
NotifyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", envvar="TRAINHUB_NOTIFY", help="Send alerts here: http(s), or Apprise."),
]
LogOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Append the output here. [default: in the store]")]
_POLL_S = 0.25


def _listeners(tensorboard: Path | None, notify: list[str] | None) -> "list[Listener]":
    listeners: list[Listener] = []
    if notify:
        from hub.alerts.notifier import Notifier

        listeners += [Notifier(url, warn) for url in notify]
    if tensorboard:
        from hub.exports.tensorboard import LiveExport

        listeners.append(LiveExport(tensorboard, warn))
    return listeners


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the interrupted code may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # Slurm's warning before the time limit is meant for the job
        signal.signal(number, signal.SIG_IGN)
    return stop


def _hub_command(
    log: Path, options: dict[str, object], formats: list[str] | None, notify: list[str] | None
) -> "HubCommand":
    # -P keeps a `hub` or `parsers` folder in the job's directory from shadowing ours.
    command = [sys.executable, "-P", "-m", "trainhub", "watch", str(log.absolute())]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += [f"--formats={file}" for file in formats or ()]
    if notify != os.environ.get("TRAINHUB_NOTIFY", "").split():  # those stay out of `ps`, and the hub inherits them
        command += [f"--notify={url}" for url in notify or ()]
    return lambda began, now: [*command, "--attached", str(began), str(now)]


def serve(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH...]", help="Logs, folders or globs to tail.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    token: Annotated[str | None, typer.Option(envvar="TRAINHUB_TOKEN", help="Ask visitors for this.")] = None,
    url_prefix: Annotated[str, typer.Option(metavar="/PATH", help="The path under which a proxy serves us.")] = "",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A Host header to accept with no token.")
    ] = None,
    run: RunOption = None,
    format: FormatOption = None,
    formats: FormatsOption = None,
    poll: PollOption = _POLL_S,
    tensorboard: TensorBoardOption = None,
    notify: NotifyOption = None,
    store: StoreOption = None,
) -> None:
    """Tail logs and serve the dashboard; with no path, serve what sidecars write."""
    from dashboards.listen import bind
    from dashboards.memory import share_one_heap

    share_one_heap()
    do_without_pandas()
    from hub.ingest.watch import StoreWatcher, Watcher, check_paths

    hub, stop = open_store(store), _stop_on_signals()
    check_paths(paths or [])
    address, listeners = bind(host, port), _listeners(tensorboard, notify)
    watcher = (
        Watcher(paths, hub, choose_formats(format, formats), warn, run=run, poll=poll, listeners=listeners)
        if paths
        else StoreWatcher(hub, listeners)
    )
    # The logs are read while Flask loads.
    tailing = threading.Thread(target=watcher.watch, args=(stop,))
    tailing.start()
    try:
        from dashboards.server import start

        url, generated = start(hub, address, token, url_prefix, allow_host or [])
        print(f"Dashboard: {url}", flush=True)
        if generated:
            print(f"Token: {generated}", flush=True)
        while tailing.is_alive():
            tailing.join(1)
    finally:
        stop.set()
        tailing.join()


def watch(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Logs, folders, globs, or - for a pipe.")],
    run: RunOption = None,
    format: FormatOption = None,
    formats: FormatsOption = None,
    poll: PollOption = _POLL_S,
    tensorboard: TensorBoardOption = None,
    notify: NotifyOption = None,
    log: LogOption = None,
    store: StoreOption = None,
    attached: Annotated[tuple[int, int] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Follow logs as a sidecar, including those that appear later."""
    if "-" in paths:
        from hub.ingest.job_wrapper import default_log, pass_through
        from hub.store.location import store_path

        if len(paths) > 1:
            raise HubError("- cannot be watched together with other paths; start a second `trainhub watch` for them.")
        log = log or default_log(store_path(store), run or "stdin")
        options: dict[str, object] = {
            "run": run,
            "format": format,
            "poll": poll,
            "tensorboard": tensorboard,
            "store": store,
        }
        pass_through(log, _hub_command(log, options, formats, notify), warn)
        return
    if log:
        raise HubError("--log is where a pipe is saved; give it only with -, as in `COMMAND | trainhub watch -`.")
    stop = _stop_on_signals()
    do_without_pandas()
    from hub.ingest.follower import Attachment
    from hub.ingest.format_choice import FormatChoice
    from hub.ingest.watch import Watcher

    if attached is None:
        from trainhub.cli.live import status_display

        choice, listeners = choose_formats(format, formats), _listeners(tensorboard, notify)
        watcher = Watcher(paths, open_store(store), choice, warn, run=run, poll=poll, listeners=listeners)
        watcher.give_up_if_busy = run is not None or all(map(os.path.isfile, paths))
        with status_display(watcher) as refresh:
            watcher.watch(stop, refresh)
        return
    # The job is under way, so a bad option costs only what that option would have given.
    choice, listeners = FormatChoice(), _listeners(tensorboard, None)
    with _going_on():
        choice = choose_formats(format, formats)
    for url in notify or ():
        with _going_on():
            listeners += _listeners(None, [url])
    own = Attachment(os.path.abspath(paths[0]), *attached)
    watcher = Watcher(paths, open_store(store), choice, warn, run=run, poll=poll, listeners=listeners, attached=own)
    _watch_until_the_job_ends(watcher, stop)


@contextlib.contextmanager
def _going_on() -> Iterator[None]:
    try:
        yield
    except HubError as error:
        warn(f"{error} The job and the hub go on without it.")


def _watch_until_the_job_ends(watcher: "Watcher", stop: threading.Event) -> None:
    """Our parent sends the job's exit code on standard input."""

    def await_the_end() -> None:
        # A scheduler signals every process at once, but the job's last words come after that.
        said = sys.stdin.read().strip()
        watcher.exit_code = int(said) if said else None
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=await_the_end, daemon=True).start()
    watcher.watch(stop)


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
    code = run_command(command, log, _hub_command(log, options, formats, notify), warn)
    if sys.stderr.isatty():
        warn(f"The output is in {log}; `trainhub show` on it says how the job went.")
    raise typer.Exit(code)
