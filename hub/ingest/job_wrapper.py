"""Passes a job's output through, byte for byte, and saves it for a hub that runs as a process of its own.

Only the standard library runs here, and the job waits for nothing but its own reader: not for the log's disk, and
not for the hub.
"""

import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hub.errors import HubError, reason

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_MOST_QUEUED = 256 << 20
_PIPE = 1 << 20
_STRAGGLERS_S, _SAVE_S, _HUB_S = 1.0, 5.0, 15.0
_RESTARTS = 5
# The hub gets the job's command in its environment: among its arguments, `pkill -f train.py` would hit it too.
_JOB_VARIABLE, _LONGEST_VARIABLE = "TRAINHUB_JOB", 100_000
HubCommand = Callable[[int, int], list[str]]  # given the offsets at which the job began, and at which it is now


def default_log(store: Path, name: str) -> Path:
    file = f"{name.replace('/', '_')[:100]}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.log"
    with contextlib.suppress(OSError):
        (store / "logs").mkdir(parents=True, exist_ok=True)
        if os.access(store / "logs", os.W_OK):
            return store / "logs" / file
    return Path(tempfile.gettempdir(), file)


def attached_command() -> list[str]:
    """In the hub's process, the command that `run` has started; empty under `watch -`."""
    return list(json.loads(os.environ.get(_JOB_VARIABLE, "[]")))


def _as_variable(command: Sequence[str]) -> str:
    """A variable that is too long would keep the hub from starting."""
    text = json.dumps([os.fsencode(word).decode(errors="replace") for word in command])
    return text if len(text) <= _LONGEST_VARIABLE else "[]"


def _ready_to_append(log: Path) -> int:
    """Make the log exist, and end an earlier job's last line. Returns its size; `_Saver` reports any trouble."""
    with contextlib.suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a+b", buffering=0) as file:
            if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            return file.tell()
    return 0


class _Saver:
    """Appends to the log from a thread, holding the output in memory while the disk is slow or full."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self.warn = path, warn
        self.queued = self.saved = 0
        self.pieces: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def add(self, data: bytes) -> None:
        if data and self.queued - self.saved < _MOST_QUEUED:
            self.queued += len(data)
            self.pieces.put(data)

    def _work(self) -> None:
        descriptor, warned = None, False
        while (data := self.pieces.get()) is not None:
            while data:
                try:
                    if descriptor is None:
                        self.path.parent.mkdir(parents=True, exist_ok=True)
                        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
                    written = os.write(descriptor, data)
                    data, self.saved = data[written:], self.saved + written
                except OSError as error:
                    if not warned:
                        self.warn(f"The log {self.path} cannot be written ({reason(error)}); the job goes on.")
                    warned = True
                    time.sleep(1)

    def close(self) -> None:
        self.pieces.put(None)
        self.thread.join(_SAVE_S)


class _Hub:
    """The hub's process. It ends when its standard input does, so it cannot outlive us."""

    def __init__(self, command: HubCommand, log: Path, warn: Callable[[str], None], job: Sequence[str] = ()) -> None:
        self.command, self.warn, self.restarts = command, warn, 0
        self.environment = os.environ | {_JOB_VARIABLE: _as_variable(job)}
        self.process: subprocess.Popen[bytes] | None = None
        self.began_at = _ready_to_append(log)
        self._start(0)

    def _start(self, saved: int) -> None:
        try:
            self.process = subprocess.Popen(
                self.command(self.began_at, self.began_at + saved),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=self.environment,
                start_new_session=True,
            )
        except OSError as error:
            self.warn(f"The hub cannot be started ({reason(error)}); the job goes on.")

    def revive(self, saved: int) -> None:
        # Code 1 is a refusal that has been explained, and would only be repeated.
        if self.process and self.process.poll() not in (None, 1) and self.restarts < _RESTARTS:
            self.restarts += 1
            self._start(saved)

    def finish(self, saved: int, exit_code: int | None) -> None:
        self.revive(saved)
        if self.process:
            try:
                self.process.communicate(b"" if exit_code is None else b"%d" % exit_code, _HUB_S)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.warn("The hub did not finish in time; `trainhub ingest` on the log stores the rest.")


def _write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            return  # our reader has gone, which is no reason for the job to end


def _pump(routes: dict[int, int], saver: _Saver, hub: _Hub, has_ended: Callable[[], bool]) -> None:
    """`routes` maps each input to its output."""
    held, several = dict.fromkeys(routes, b""), len(routes) > 1
    ended, since_end = None, 0
    while routes:
        ready = select.select(list(routes), [], [], 0.2)[0]
        for descriptor in ready:
            data = os.read(descriptor, _PIPE)
            _write_all(routes[descriptor], data)
            since_end += len(data) if ended else 0
            if not data:
                del routes[descriptor]
            # Two streams share the log, so each gives it whole lines only.
            data = held[descriptor] + data
            whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 if several and len(data) < _PIPE else len(data)
            saver.add(data[:whole])
            held[descriptor] = data[whole:]
        hub.revive(saver.saved)
        ended = ended or (time.monotonic() if has_ended() else None)
        # A process that the job left behind may hold the pipe open for ever.
        if ended and time.monotonic() - ended > _STRAGGLERS_S and (not ready or since_end > 2 * _PIPE):
            break
    saver.add(b"\n".join(filter(None, held.values())))


def _is_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def run_command(command: Sequence[str], log: Path, hub_command: HubCommand, warn: Callable[[str], None]) -> int:
    """The command's exit code as a shell reports it."""
    job: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if job is None:
            early.append(number)
        # The terminal has sent its keys to the job already.
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not _is_foreground():
            job.send_signal(number)

    for number in _FORWARDED:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the job ignores it too
            signal.signal(number, forward)
    # Where both streams go to one place, one pipe keeps their order.
    errors = subprocess.STDOUT if os.path.sameopenfile(1, 2) else subprocess.PIPE
    try:
        job = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | {"PYTHONUNBUFFERED": "1"}, close_fds=False
        )
    except OSError as error:
        raise HubError(f"{command[0]} cannot be started ({reason(error)}); check the command after `--`.") from None
    for pending in early:
        job.send_signal(pending)
    hub, saver = _Hub(hub_command, log, warn, command), _Saver(log, warn)
    routes = {pipe.fileno(): out for pipe, out in ((job.stdout, 1), (job.stderr, 2)) if pipe}
    _pump(routes, saver, hub, lambda: job.poll() is not None)
    code = job.wait()
    saver.close()
    hub.finish(saver.saved, code)
    return code if code >= 0 else 128 - code


def pass_through(log: Path, hub_command: HubCommand, warn: Callable[[str], None]) -> None:
    """Until standard input ends. A signal meant for the whole pipeline must not cut off the job's last words."""
    signalled: list[float] = []
    for number in _FORWARDED:
        stops = number in (signal.SIGTERM, signal.SIGINT)
        signal.signal(number, (lambda *_: signalled.append(time.monotonic())) if stops else signal.SIG_IGN)
    hub, saver = _Hub(hub_command, log, warn), _Saver(log, warn)
    queued, active = 0, time.monotonic()

    def has_ended() -> bool:
        nonlocal queued, active
        if saver.queued != queued:
            queued, active = saver.queued, time.monotonic()
        return len(signalled) > 1 or (bool(signalled) and time.monotonic() - max(active, signalled[0]) > _SAVE_S)

    _pump({sys.stdin.fileno(): 1}, saver, hub, has_ended)
    saver.close()
    hub.finish(saver.saved, None)
