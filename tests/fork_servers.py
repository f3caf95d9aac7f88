"""Starts Python processes as forks of the servers of forked.py, unless a test has set up how they start."""

import contextlib
import ctypes
import itertools
import os
import socket
import subprocess
import sys
import tempfile

import forked

# Two servers take turns, so that a process does not have the hash seed of the one whose saved state it reads.
_TURNS = {"commands": itertools.cycle("ab"), "dask": itertools.cycle("ab"), "dashboard": itertools.cycle("a")}
_PR_SET_CHILD_SUBREAPER = 36
_servers = {}
_started_in = {}


def _environment():
    """Without the variables that are known to be read only after the imports."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TRAINHUB_", "PYTEST_"))}


@contextlib.contextmanager
def running():
    """Each server starts when it is first needed."""
    _started_in.update(_environment())
    try:
        yield
    finally:
        for server, folder in _servers.values():
            server.kill()
            server.communicate()
            folder.cleanup()


def _address(kind):
    key = kind, next(_TURNS[kind])
    if key not in _servers:
        folder = tempfile.TemporaryDirectory()
        with socket.create_server(f"{folder.name}/socket", family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, forked.__file__, kind, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                cwd=folder.name,
                env={"OPENBLAS_NUM_THREADS": "1"} | _started_in,  # as a command sets it before its imports
                stdin=subprocess.PIPE,  # Python sets its streams up for the kind that they are at its start
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        _servers[key] = server, folder
    return f"{_servers[key][1].name}/socket"


@contextlib.contextmanager
def _adopting():
    """Meanwhile, a descendant whose parent ends becomes our child."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _can_fork(options):
    streams = {options.get(name) for name in ("stdin", "stdout", "stderr")}
    return (
        sys.platform == "linux"
        and options.keys() <= {"stdin", "stdout", "stderr", "text", "cwd"}
        and streams <= {None, subprocess.PIPE, subprocess.DEVNULL}
        and _environment() == _started_in
    )


def start(command, warm, **options):
    """As Popen, in a session of its own. `warm` is the kind of server to fork, or None for a new process.

    "job" forks a job's wrapper, and its hub too.
    """
    if not (warm and _can_fork(options)):
        return subprocess.Popen(command, **{"start_new_session": True} | options)
    with socket.socket(socket.AF_UNIX) as server, _adopting():
        server.connect(_address("commands" if warm == "job" else warm))
        return forked.hand_over(server, command, with_hub=warm == "job", **options)
