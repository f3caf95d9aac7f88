"""A server that has done the imports, which are most of what a short process costs, and forks for each request.

    python forked.py KIND FD     KIND is a key of WARM_UPS, and FD a listening socket

A fork goes on as `python -m MODULE ...` or `python -c SCRIPT ...` would, and ends as Python does. It takes its
arguments, standard streams, folder, environment and umask from the request. What Python settles as it starts, such as
its path and locale, stays the server's.
"""

import contextlib
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import socket
import sys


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


def take_over(connection):
    """Returns Python's arguments."""
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as request:
        arguments, folder, environment, umask = marshal.load(request)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.umask(umask)
    connection.sendall(b"%d" % os.getpid())
    return arguments


def run(flag, program, *arguments):
    sys.argv[:] = flag, *arguments
    if flag == "-m":
        sys.path[0] = os.getcwd()
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = ""
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    warm_up, listener = WARM_UPS[sys.argv[1]], socket.socket(fileno=int(sys.argv[2]))
    gc.set_threshold(50_000)  # as the command line does
    with contextlib.suppress(Exception):  # each command will meet it again, and show it to its test
        warm_up()
    # Never freed, or each fork would copy most of the server's memory as it ends, only to take it apart.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gc.get_objects()))
    gc.freeze()
    with next_connection(listener) as connection:
        arguments = take_over(connection)
    run(*arguments)
