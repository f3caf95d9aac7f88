"""Alerts, against a server of our own on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import TRAINHUB, append, cli, has_step, header, refusal, step_line, steps, store_logs, until, write

from hub.alerts import rules
from hub.analysis import status
from hub.analysis.overview import overview
from hub.store.writer import Writer

OOM = "[rank3]: torch.OutOfMemoryError: CUDA out of memory.\n"


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.open.wait(30)
            refusing = server.refusals > 0
            server.refusals -= 1
            server.received += [] if refusing else [body]
            self.send_response(500 if refusing else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.received, server.refusals, server.open = [], 0, threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}/hook"
    server.kinds = lambda: [(alert["kind"], alert["step"]) for alert in server.received]
    server.open.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.open.set()
    server.shutdown()


def test_each_incident_is_told_once_even_across_restarts_and_history_never(tmp_path, store, spawn, endpoint):
    log = write(tmp_path / "train.log", header() + steps(1, 199) + step_line(200, 9) + steps(201, 400) + OOM)
    command = (*TRAINHUB, "watch", log, "--notify", endpoint.url)
    watcher = spawn(*command)
    until(lambda: has_step(store, "train", 400))
    append(log, header() + steps(401, 499) + step_line(500, 9) + steps(501, 550))
    until(lambda: endpoint.received)
    watcher.terminate()
    watcher.wait(30)
    append(log, steps(551, 600, ms=1200))
    watcher = spawn(*command)
    until(lambda: len(endpoint.received) == 2)
    for step in range(601, 604):
        append(log, step_line(step, float("nan"), ms=1200))
        until(lambda step=step: has_step(store, "train", step))
    append(log, header() + steps(601, 602) + OOM + "Killing subprocess 4\n")
    until(lambda: len(endpoint.received) == 4)
    append(log, header() + steps(603, 604) + "[after training is done] datetime: 2025-03-01 10:10:05\n")
    watcher.terminate()
    watcher.wait(30)
    assert endpoint.kinds() == [("spike", 500), ("slowdown", 551), ("nan", 601), ("failure", 602), ("finish", 604)]
    assert endpoint.received[3]["cause"]["rank"] == 3 and "recomputation" in endpoint.received[3]["text"]


def test_a_stall_is_told_once(tmp_path, store, monkeypatch):
    log = write(tmp_path / "train.log", steps(1, 5, clock=False))
    store_logs(store, log)
    append(log, steps(6, 9, clock=False))
    brief, memory = overview(store_logs(store, log)), rules.Memory()
    Writer(store, "train")  # a sidecar is beside the job
    assert rules.news(brief, memory) == []
    later = time.time() + status.SHORTEST_STALL_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert [(alert.kind, alert.step) for _ in range(2) for alert in rules.news(brief, memory)] == [("stall", 9)]


def test_a_dead_endpoint_is_retried_and_never_delays_ingest(tmp_path, store, spawn, endpoint):
    log = write(tmp_path / "train.log", steps(1, 3))
    endpoint.refusals = 1
    endpoint.open.clear()
    spawn(*TRAINHUB, "watch", log, "--notify", endpoint.url)
    until(lambda: has_step(store, "train", 3))
    append(log, step_line(4, float("nan")))
    until(lambda: any("NaN" in path.read_text() for path in store.folder("train").glob("alerts-*")))
    append(log, steps(5, 6))
    until(lambda: has_step(store, "train", 6))
    assert endpoint.received == []
    endpoint.open.set()
    assert until(endpoint.kinds) == [("nan", 4)]


def test_run_tells_of_a_crash_at_start_up_through_apprise(endpoint):
    script = "raise SystemExit('RuntimeError: CUDA out of memory.')"
    cli(
        "run", "--run", "job", "--notify", endpoint.url.replace("http", "json"), "--", TRAINHUB[0], "-c", script, code=1
    )
    assert [(alert["title"], "cuda_oom" in alert["message"]) for alert in endpoint.received] == [
        ("trainhub: job: failure", True)
    ]


def test_serve_with_no_path_tells_of_what_others_write(tmp_path, store, serve, endpoint):
    log = write(tmp_path / "train.log", steps(1, 3))
    store_logs(store, log)
    serve("--notify", endpoint.url)
    until(lambda: list(store.folder("train").glob("alerts-*")))
    append(log, OOM)
    store_logs(store, log)
    assert until(endpoint.kinds) == [("failure", 3)]


def test_an_address_that_cannot_work_is_refused_without_showing_it():
    assert "s3cret" not in refusal("watch", ".", "--notify", "nosuch://s3cret")
