"""Passes a job's output through, byte for byte, and saves it for a hub that runs as a process of its own.

Only the standard library runs here, and the job waits for nothing but its own reader: not for the log's disk, and
not for the hub.
"""

import contextlib
import os
import select
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hub.errors import HubError, reason
from hub.ingest.hub_process import HubProcess
from hub.ingest.log_saver import Saver
from hub.store import launches

# What people, Slurm, LSF and Grid Engine send to stop or to warn a job.
_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGURG")
_PIPE = 1 << 20
_STRAGGLERS_S, _OPENING_S, _LAST_WORDS_S = 1.0, 1.0, 5.0
Routes = dict[int, int]  # from each input to its output


@dataclass
class Sidecar:
    """Where a job's output goes, beside its own reader."""

    log: Path
    store: Path | None  # None if what was given cannot be one, or if the output is sent
    hub_command: Sequence[str] | None
    warn: Callable[[str], None]
    remedy: str = "`trainhub ingest` on the log stores the rest, with the exit code."

    def start(self, job: Sequence[str] = ()) -> tuple[Saver, HubProcess]:
        saver = Saver(self.log, self.store, self.warn)
        saver.tried.wait(_OPENING_S)
        return saver, HubProcess(self.hub_command, saver, self.remedy, job)


def _signals() -> list[signal.Signals]:
    if not all(hasattr(signal, name) for name in _FORWARDED):
        raise HubError("`run` and `watch -` need a POSIX system; save the output to a file, and watch that.")
    return [signal.Signals[name] for name in _FORWARDED]


def _write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            return  # our reader has gone, which is no reason for the job to end


def _pump(routes: Routes, saver: Saver, between_reads: Callable[[], None], has_ended: Callable[[], bool]) -> None:
    """Until the inputs end, or soon after the job has. The inputs that are still open stay in `routes`."""
    held, several = dict.fromkeys(routes, b""), len(routes) > 1
    ended, since_end = None, 0
    while routes:
        between_reads()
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
        ended = ended or (time.monotonic() if has_ended() else None)
        # A process that the job left behind may hold the pipe open for ever.
        waited = time.monotonic() - ended if ended else 0
        if waited > _STRAGGLERS_S and (not ready or since_end > 2 * _PIPE or waited > _LAST_WORDS_S):
            break
    saver.add(b"\n".join(filter(None, held.values())))


def _is_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def run_command(command: Sequence[str], sidecar: Sidecar) -> int:
    """The command's exit code as a shell reports it."""
    job: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if job is None:
            early.append(number)
        # The terminal has sent its keys to the job already.
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not _is_foreground():
            job.send_signal(number)

    for number in _signals():
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the job ignores it too
            signal.signal(number, forward)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our parent ignores it, the system keeps no exit code
    saver, hub = sidecar.start(command)  # before the job, which may move the log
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
    routes = {pipe.fileno(): out for pipe, out in ((job.stdout, 1), (job.stderr, 2)) if pipe}
    _pump(routes, saver, hub.keep_up, lambda: job.poll() is not None)
    code = job.wait()
    saver.close(code, lingers=bool(routes))
    is_stored = hub.finish()
    if routes:
        sidecar.warn(f"A process that the job started is still running; what it prints is saved in {sidecar.log}.")
        _in_background(lambda: _read_on(routes, saver, sidecar, is_stored=is_stored))
    return code if code >= 0 else 128 - code


def _in_background(work: Callable[[], None]) -> None:
    try:
        child = os.fork()
    except OSError:  # with no process to spare, our caller must wait
        work()
        return
    if not child:
        try:
            _let_go_of_our_caller()
            work()
        finally:
            os._exit(0)


def _let_go_of_our_caller() -> None:
    """It may be waiting for the end of a pipe, and should get that when the job ends."""
    for number in _signals():
        signal.signal(number, signal.SIG_IGN)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        mode = os.fstat(descriptor).st_mode
        if not descriptor or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            os.dup2(nowhere, descriptor)


def _read_on(routes: Routes, before: Saver, sidecar: Sidecar, *, is_stored: bool) -> None:
    """For as long as the job's children write, since a closed pipe would kill them."""
    saver = Saver(sidecar.log, sidecar.store, sidecar.warn, before.file)
    _pump(routes, saver, lambda: None, lambda: False)
    saver.close()
    if not (sidecar.hub_command and saver.file and before.ending):
        return
    if sidecar.store and is_stored and not saver.saved:
        launches.remove(sidecar.store, before.ending)
        return
    saver.ending = replace(before.ending, stands_until=saver.file.size)
    saver.leave(saver.ending)
    # A hub starts only now, since the job's next attempt may have wanted the run meanwhile.
    HubProcess(sidecar.hub_command, saver, sidecar.remedy).finish()


def pass_through(sidecar: Sidecar) -> None:
    """Until standard input ends. A signal meant for the whole pipeline must not cut off the job's last words."""
    signalled: list[float] = []
    for number in _signals():
        stops = number in (signal.SIGTERM, signal.SIGINT)
        signal.signal(number, (lambda *_: signalled.append(time.monotonic())) if stops else signal.SIG_IGN)
    saver, hub = sidecar.start()
    queued, active = 0, time.monotonic()

    def has_ended() -> bool:
        nonlocal queued, active
        if saver.queued != queued:
            queued, active = saver.queued, time.monotonic()
        return len(signalled) > 1 or (bool(signalled) and time.monotonic() - max(active, signalled[0]) > _LAST_WORDS_S)

    _pump({sys.stdin.fileno(): 1}, saver, hub.keep_up, has_ended)
    saver.close()
    hub.finish()
