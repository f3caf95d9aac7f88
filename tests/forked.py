"""A server that has done the imports, which are most of what a short process costs, and forks for each request.

    python forked.py KIND FD     KIND is a key of WARM_UPS, and FD a listening socket

A fork goes on as `python -m MODULE ...` or `python -c SCRIPT ...` would, and ends as Python does. It takes its
arguments, standard streams, folder, environment and umask from the request. What Python settles as it starts, such as
its path and locale, stays the server's.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import socket
import subprocess
import sys
from types import SimpleNamespace

# `socket` would take longer to import than all the rest of this takes.
SEND = """
import _socket, struct, sys
connection, *descriptors = map(int, sys.argv[1:])
rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(descriptors)}i", *descriptors)
_socket.socket(fileno=connection).sendmsg([b"."], [rights])
"""


def load(*modules):
    for module in modules:
        importlib.import_module(module)


def warm_commands():
    """Leaves pandas out, since commands hide it from Arrow."""
    import trainhub.cli
    from hub.ingest.format_choice import FormatChoice, rulebook

    load("hub.ingest.lookup", "hub.ingest.watch", "hub.ingest.listeners", "parsers.documents.event_reader")
    load(*(f"trainhub.cli.terminal.{name}" for name in ("live", "summary", "tables")))
    for entry in rulebook(FormatChoice()).entries:
        entry.rule.pattern  # noqa: B018  (compiles it)
    with contextlib.redirect_stdout(None):
        trainhub.cli.app(["--version"], standalone_mode=False)  # Typer imports more when it first parses


def warm_dashboard():
    from dashboards.memory import share_one_heap

    share_one_heap()  # as `serve` does before Arrow loads
    warm_commands()
    load("dashboards.server", "dashboards.app")


def warm_dask():
    warm_commands()
    load("dask.cli", "distributed.cli.dask_scheduler", "distributed.cli.dask_worker", "pandas")


WARM_UPS = {"commands": warm_commands, "dashboard": warm_dashboard, "dask": warm_dask}


def next_connection(listener):
    """Returns only in a fork, whose parent ends at once so that the test's process can adopt it."""
    while True:
        connection, _ = listener.accept()
        if not (parent := os.fork()):
            break
        os.waitpid(parent, 0)
        connection.close()  # only now, so that the answer cannot end before the adoption
    listener.close()
    if os.fork():
        os._exit(0)
    return connection


def hand_over(connection, arguments, with_hub=False, **options):
    """As Popen, but the process is the fork that `connection` leads to. It must be our child by the connection's end."""
    os.umask(umask := os.umask(0o022))
    descriptors = [0, 1, 2, *options.pop("pass_fds", ())]
    folder, environment = os.path.abspath(options.get("cwd") or "."), dict(options.pop("env", os.environ))
    # Popen makes the streams for a stand-in, which passes them on and ends. The fork then takes its place.
    stand_in = [sys.executable, "-I", "-S", "-c", SEND, *map(str, [connection.fileno(), *descriptors])]
    process = subprocess.Popen(stand_in, pass_fds=[connection.fileno(), *descriptors[3:]], **options)
    assert os.waitpid(process.pid, 0)[1] == 0
    connection.sendall(marshal.dumps((arguments[1:], with_hub, descriptors, folder, environment, umask)))
    with connection.makefile("rb") as answer:
        process.args, process.pid = arguments, int(answer.read())
    return process


def take_over(connection):
    """Goes on as the process that `hand_over` asks for."""
    with connection:
        received = socket.recv_fds(connection, 1, 8)[1]
        if not received:
            os._exit(0)  # none was needed
        with connection.makefile("rb") as request:
            arguments, with_hub, descriptors, folder, environment, umask = marshal.load(request)
        os.setsid()
        connection.sendall(b"%d" % os.getpid())
    # Out of the way first, since one may have arrived under the number that another is to get.
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(descriptors) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(moved, descriptors, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.umask(umask)
    if with_hub:
        prepare_hub()
    run(arguments)


def prepare_hub():
    """Forks now, before the job's wrapper has threads, the process that it will start as its first hub."""
    from hub.ingest import hub_process

    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        take_over(theirs)
        sys.exit()
    theirs.close()

    def start(command, **options):
        hub_process.subprocess = subprocess
        with ours:
            return hand_over(ours, command, **options)

    hub_process.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})


def run(arguments):
    if arguments[0] == "-P":
        del sys.path[0], arguments[0]
    else:
        sys.path[0] = os.getcwd() if arguments[0] == "-m" else ""
    program, sys.argv[:] = arguments.pop(1), arguments
    if arguments[0] == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    warm_up, listener = WARM_UPS[sys.argv[1]], socket.socket(fileno=int(sys.argv[2]))
    gc.set_threshold(50_000)  # as the command line does
    with contextlib.suppress(Exception):  # each command will meet it again, and show it to its test
        warm_up()
    # Never freed, or each fork would copy most of the server's memory as it ends, only to take it apart.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gc.get_objects()))
    gc.freeze()
    take_over(next_connection(listener))
