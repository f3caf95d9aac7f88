"""The JSON routes, Prometheus and the guard."""

import gzip
import math
import subprocess

import flask
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import TRAINHUB, append, get, get_json, header, loaded, loss_at, step_line, steps, store_logs, until, write

from dashboards.app import add_pages
from dashboards.server import create_app
from dashboards.state import State
from hub.sources.excerpts import log_around

NAME = 'a"b\\c\n{d}'


@pytest.fixture
def log(tmp_path):
    return write(
        tmp_path / "train.log",
        header(hf_token="s3cret")
        + steps(1, 500)
        + header()
        + loaded(400)
        + step_line(401, 9)
        + step_line(402, math.nan),
    )


@pytest.fixture
def client(log, store):
    store_logs(store, log, run=NAME)
    return lambda **options: create_app(store, **options).test_client()


def test_series_is_thinned_and_keeps_its_extremes(client):
    def series(**more):
        return client().get("/api/series", query_string={"run": NAME, "metric": "loss"} | more)

    thinned = series(max_points=20).json
    assert len(thinned["x"]) <= 20 and thinned["y"][-2:] == [9, "nan"]
    assert series(**{"from": 10, "to": 11}).json == {"x": [10, 11], "y": [loss_at(10), loss_at(11)]}
    assert series(x="tokens").json["x"][0] == 16 * 2048
    assert series(metric="nan_iterations").json["y"] == [0] * 402
    assert [
        series(**bad).status_code for bad in ({"run": "../x"}, {"metric": "x"}, {"max_points": "x"}, {"x": "y"})
    ] == [404, 404, 400, 400]


def test_prometheus_labels_stay_text(client):
    families = {family.name: family.samples for family in text_string_to_metric_families(client().get("/metrics").text)}
    assert [(sample.labels, sample.value) for sample in families["trainhub_step"]] == [({"run": NAME}, 402)]
    assert [sample.labels["status"] for sample in families["trainhub_status"] if sample.value] == ["failed"]


def test_responses_are_compressed(client):
    response = client().get("/api/series", query_string={"run": NAME}, headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(response.data).startswith(b'{"x": [1, 2')


def test_with_no_token_only_this_machines_names_are_served(client):
    def status(host, **options):
        return client(**options).get("/api/runs", headers={"Host": host}).status_code

    assert [
        status(host) for host in ("localhost:8050", "127.0.0.1", "[::1]:1", "hub.example", "127.0.0.1.example")
    ] == [200] * 3 + [403] * 2
    assert status("hub.example", hosts=["hub.example"]) == 200


def test_a_token_guards_every_route_but_healthz(client, store):
    web = client(token="sesame")
    add_pages(pages := flask.Flask("pages"), State(store), "")
    routes = {rule.rule for app in (web.application, pages) for rule in app.url_map.iter_rules()} - {"/healthz"}
    assert "/_dash-update-component" in routes
    for route in routes:
        for headers in ({}, {"Authorization": "Bearer sésame"}):
            assert {web.open(route, method=method, headers=headers).status_code for method in ("GET", "POST")} == {401}
    assert (
        web.get("/healthz").status_code
        == web.get("/api/runs", headers={"Authorization": "Bearer sesame"}).status_code
        == 200
    )
    assert web.post("/login", data={"token": "sesame", "next": "//elsewhere"}).location == "/"


def test_the_log_view_masks_secrets_and_knows_when_the_log_is_gone(log, store):
    run = store_logs(store, log)
    row = run.rows(["source", "offset", "line"]).to_pylist()[0]
    lines = log_around(run, *row.values())
    assert [(line.number, line.text) for line in lines if line.cited] == [(7, step_line(1).rstrip())]
    assert "s3cret" not in str(lines) and "hf_token" in str(lines)
    assert log_around(run, 99, 0, 1) is None
    log.write_text("someone else's file\n" * 20_000)
    assert log_around(run, *row.values()) is None


def test_serve_with_no_path_shows_what_a_sidecar_writes(log, serve, spawn):
    url = serve()
    assert get_json(f"{url}/api/runs") == []
    spawn(*TRAINHUB, "watch", log)
    append(log, step_line(403))
    assert until(lambda: [row["last_step"] for row in get_json(f"{url}/api/runs")] == [403])


def test_on_another_address_a_token_is_made_up(spawn):
    process = spawn(*TRAINHUB, "serve", "--host", "0.0.0.0", "--port", 0, stdout=subprocess.PIPE, text=True)
    port, token = process.stdout.readline().rpartition(":")[2].strip("/\n"), process.stdout.readline().split()[-1]
    url = f"http://127.0.0.1:{port}/api/runs"
    assert (get(url)[0], get(url, Authorization=f"Bearer {token}")[0]) == (401, 200)
