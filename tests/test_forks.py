"""The tests' own way to start processes: a fork must pass for a new process, and be used where it can."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import get, until

SCRIPT = """
import atexit, os, sys
atexit.register(print, "ended")
print(sys.argv[1:], os.getcwd(), os.environ["TRAINHUB_STORE"], input(), os.getppid(), os.getsid(0) == os.getpid())
sys.exit("failed")
"""


@pytest.mark.parametrize("warm", ["commands", None])
def test_a_fork_starts_and_ends_as_a_new_process_does(spawn, work, monkeypatch, warm):
    monkeypatch.setenv("TRAINHUB_STORE", "there")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = spawn(sys.executable, "-c", SCRIPT, "a b", warm=warm, cwd=work, text=True, **pipes)
    assert process.communicate("hello\n", 60) == (f"['a b'] {work} there hello {os.getpid()} True\nended\n", "failed\n")
    assert process.returncode == 1


def test_a_server_is_a_fork_that_can_be_paused_and_ended(serve):
    url = serve()
    process = psutil.Process(serve.process.pid)
    assert process.cmdline()[1].endswith("forked.py")
    process.suspend()
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    process.resume()
    assert get(f"{url}/api/runs")[0] == 200
    serve.process.kill()
    assert (serve.process.wait(30), get(url)[0]) == (-signal.SIGKILL, 0)
