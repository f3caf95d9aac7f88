"""Senders: how soon a line of one in fifty is served, and what a sender costs its job's node."""

import contextlib
import json
import os
import random
import sys
import threading
import time
from unittest import mock

import numpy as np
import psutil
from measure import TRAINHUB, fetch, peak_mib, report, running, scratch, server, timed, wait_for
from workloads import megatron

_SENDERS, _EARLIER, _STEPS = 50, 3000, 60
_TOKEN = {"TRAINHUB_WRITE_TOKEN": "benchmark", "no_proxy": "127.0.0.1"}


def senders() -> None:
    """Half of them are `send.pyz`, and half `trainhub send`."""
    with scratch() as folder, mock.patch.dict(os.environ, _TOKEN), contextlib.ExitStack() as stack:
        url, hub = stack.enter_context(server(*TRAINHUB, "serve", "--store", folder / "store"))
        wait_for(url + "/healthz", bool)
        (folder / "send.pyz").write_bytes(fetch(url + "/send.pyz"))
        programs = {"send.pyz": [sys.executable, folder / "send.pyz"], "trainhub send": [*TRAINHUB, "send"]}
        lines = list(megatron(_EARLIER + _STEPS))
        first, lines = "".join(lines[:_EARLIER]), lines[_EARLIER:]
        logs, processes = {}, {name: [] for name in programs}
        for number in range(_SENDERS):
            log = logs[f"node{number}/{number}"] = stack.enter_context((folder / f"{number}.log").open("w", 1))
            log.write(first)
            name = list(programs)[number % 2]
            started = stack.enter_context(running(*programs[name], log.name, "--to", url, "--origin", f"node{number}"))
            processes[name].append(psutil.Process(started.pid))
        wait_for(url + "/api/runs", lambda runs: len(runs) == _SENDERS)
        own = [psutil.Process(hub), *psutil.Process(hub).children()]
        everyone = [*own, *(process for group in processes.values() for process in group)]
        for process in everyone:
            process.cpu_percent()
        delays = _delays(url, logs, lines)
        shares = {process: process.cpu_percent() for process in everyone}
        share, mib = sum(shares[one] for one in own), sum(peak_mib(one.pid) for one in own)
        detail = f"median {np.median(delays):.2f} s of {len(delays):,}; the hub took {share:.0f}% and {mib:.0f} MiB"
        report(f"line to /api/runs, {_SENDERS} senders, p95 seconds", detail, np.percentile(delays, 95), most=1)
        for name, group in processes.items():
            report(f"{name}, most % of a core", "", max(shares[process] for process in group), most=1)
            report(f"{name}, peak MiB", "", max(peak_mib(process.pid) for process in group), most=30)


def _delays(url: str, logs: dict, lines: list[str]) -> list[float]:
    """Each job writes a step a second, at a moment of its own. One viewer asks for the list, with pauses of 0.1 s."""
    chance, began, written, delays = random.Random(0), time.monotonic(), {}, []
    offsets = sorted((chance.random(), name) for name in logs)

    def train() -> None:
        for second, line in enumerate(lines):
            for offset, name in offsets:
                time.sleep(max(began + second + offset - time.monotonic(), 0))
                written[name, _EARLIER + second + 1] = time.monotonic()
                logs[name].write(line)

    threading.Thread(target=train, daemon=True).start()
    while len(delays) < len(logs) * len(lines):
        assert time.monotonic() < began + len(lines) + 120, "some lines were never served"
        reached = {run["name"]: run["last_step"] for run in json.loads(fetch(url + "/api/runs"))}
        now = time.monotonic()
        delays += [now - written.pop((name, step)) for name, step in list(written) if step <= reached[name]]
        time.sleep(0.1)
    return delays


def backlog() -> None:
    with scratch() as folder, mock.patch.dict(os.environ, _TOKEN):
        (log := folder / "a.log").write_text("".join(megatron(500_000)))
        with server(*TRAINHUB, "serve", "--store", folder / "store") as (url, _):
            wait_for(url + "/healthz", bool)
            (folder / "send.pyz").write_bytes(fetch(url + "/send.pyz"))
            with running(sys.executable, folder / "send.pyz", log, "--to", url) as sender:
                served = timed(
                    lambda: wait_for(url + "/api/runs", lambda runs: runs and runs[0]["last_step"] == 500_000)
                )
                size = f"{log.stat().st_size / 1e6:.0f} MB sent and served in {served.seconds:.1f} s"
                report("send.pyz through a backlog, peak MiB", size, peak_mib(sender.pid), most=30)
