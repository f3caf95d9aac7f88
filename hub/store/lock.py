"""One writer for each run. The lock tells others who that is; the numbered manifests are what makes it safe."""

import contextlib
import json
import os
import socket
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from hub.errors import RunBusy
from hub.store.files import put, unique

LEASE_S = 30.0
_RENEW_S = 5.0


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    started: str  # tells the process from a later one with its pid
    namespace: str  # containers on one host share its name, but not its pids
    token: str

    @property
    def is_here(self) -> bool:
        return (self.host, self.namespace) == (socket.gethostname(), _namespace())

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


@cache
def _namespace() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _started(pid: int) -> str | None:
    """None for a process that is gone, or dead and not yet reaped."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state[0] == "Z" else state[19]
    except OSError:
        pass
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    return ""


def _read(path: Path) -> Holder | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Holder)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def holder(folder: Path, now: float | None = None) -> Holder | None:
    """The live writer of the run in this folder."""
    path = folder / "lock"
    try:
        age = (now or time.time()) - path.stat().st_mtime
    except FileNotFoundError:
        return None
    found = _read(path)
    if found and found.is_here:
        return found if _started(found.pid) in (found.started, "") else None
    return found if age < LEASE_S else None


class Lock:
    def __init__(self, folder: Path, name: str) -> None:
        """Raises RunBusy."""
        self.path, self.name = folder / "lock", name
        self.me = Holder(socket.gethostname(), os.getpid(), _started(os.getpid()) or "", _namespace(), unique())
        self.renewed = time.monotonic()
        data = json.dumps(vars(self.me)).encode()
        try:
            put(self.path, data, only_new=True)
        except FileExistsError:
            # The attempt has just touched the folder, which gives the file server's time: our own clock may be off.
            if other := holder(folder, folder.stat().st_mtime):
                raise self._busy(other) from None
            put(self.path, data)

    def check(self) -> None:
        """Raises RunBusy if the run was taken over, as happens to a writer that was paused past its lease."""
        if (found := _read(self.path)) != self.me:
            raise self._busy(found)

    def renew(self) -> None:
        if time.monotonic() - self.renewed > _RENEW_S:
            self.check()
            os.utime(self.path)
            self.renewed = time.monotonic()

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if _read(self.path) == self.me:
                self.path.unlink()

    def _busy(self, other: Holder | None) -> RunBusy:
        error = RunBusy(
            f"The run {self.name} is being written by {other or 'another process'}; stop that one, or choose another "
            f"name with --run (a writer that died on another host is replaced after {LEASE_S:.0f} s)."
        )
        error.surely_alive = bool(other and other.is_here)
        return error
