"""The JSON routes, Prometheus and the guard."""

import gzip
import json
import math
import shutil
import subprocess

import flask
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import TRAINHUB, append, get, get_json, header, loaded, loss_at, step_line, steps, store_logs, until, write

from dashboards.app import add_pages
from dashboards.guard import access
from dashboards.server import create_app
from dashboards.state import State
from hub.errors import HubError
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


WRITER, READER = {"Authorization": "Bearer pen"}, {"Authorization": "Bearer sesame"}
OWN_PAGE = {"X-Trainhub": "1", "Sec-Fetch-Site": "same-origin"}


def tag(web, headers=None, path="/api/labels", **more):
    return web.post(path, json={"runs": [NAME], "tag": ["基线"]} | more, headers=headers)


def test_only_the_write_token_changes_labels(client, store):
    both = client(token="sesame", write_token="pen")
    refused = [tag(client(), WRITER), tag(client(token="sesame"), READER), tag(both, READER), tag(both)]
    refused += [tag(client(write_token="pen"), headers) for headers in (None, READER, {"Authorization": "Bearer "})]
    assert [answer.status_code for answer in refused] == [403, 403, 403, 401, 401, 401, 401]
    assert all(answer.json["error"] for answer in refused) and not store.run(NAME).labels.tags
    assert both.get("/api/run", query_string={"run": NAME}, headers=WRITER).json["tags"] == []
    labels = {"tags": ["基线"], "note": "why", "hidden": True}
    assert tag(both, WRITER, note="why", hidden=True).json == {NAME: labels}
    assert both.get("/api/run", query_string={"run": NAME}, headers=READER).json.items() >= labels.items()
    assert both.get("/api/runs", headers=READER).json[0].items() >= labels.items()
    with pytest.raises(HubError, match="the same"):
        client(token="pen", write_token="pen")


def test_a_bad_request_for_labels_changes_nothing(client, store):
    web = client(write_token="pen")
    bad = [{"runs": []}, {"runs": NAME}, {"runs": ["\ud800"]}, {"tags": ["x"]}, {"tag": [1]}, {"tag": [" "]}]
    bad += [{"hidden": "no"}, {"note": "\ud800"}, {"note": "x" * (17 << 20)}, {"tag": list(map(str, range(51)))}]
    answers = [tag(web, WRITER, **more) for more in bad]
    answers += [web.post("/api/labels", data=body, headers=WRITER) for body in ("", "[]", b"\xff", "[" * 100_000)]
    assert {answer.status_code for answer in answers if answer.json["error"]} == {400}
    assert {tag(web, WRITER, runs=[NAME, other]).status_code for other in ("*", "", "../x", "\0")} == {404}
    assert not store.run(NAME).labels.tags
    shutil.rmtree(facts := store.folder(NAME) / "facts", ignore_errors=True)
    facts.symlink_to(facts)
    assert (answer := tag(web, WRITER)).status_code == 403 and "cannot be" in answer.json["error"]


@pytest.mark.parametrize("token", [None, "sesame"])
def test_a_browser_signs_in_to_write_and_other_pages_cannot_use_its_cookie(client, store, token):
    web, route = client(token=token, write_token="pen", url_prefix="/hub"), "/hub/api/labels"
    web.post("/hub/login", data={"token": "sesame"})
    assert tag(web, OWN_PAGE, route).status_code == (403 if token else 401)
    assert "X-Frame-Options" not in web.get("/hub/api/runs").headers
    form = web.get("/hub/login", query_string={"next": "/run?run=基"})
    assert form.status_code == 200 and "write token" in form.text and 'value="/run?run=%E5%9F%BA"' in form.text
    signed = web.post("/hub/login", data={"token": "pen", "next": "/run?run=a"})
    assert signed.location == "/hub/run?run=a" and "HttpOnly" in signed.headers["Set-Cookie"]
    foreign = [{}, *(OWN_PAGE | {"Sec-Fetch-Site": site} for site in ("same-site", "cross-site", "none"))]
    answers = [tag(web, headers, route) for headers in foreign]
    answers.append(web.post(route, data=json.dumps({"runs": [NAME], "tag": ["x"]}), headers=OWN_PAGE))
    answers.append(web.options(route, headers={"Access-Control-Request-Method": "POST"}))
    assert {answer.status_code for answer in answers} == {403} and not store.run(NAME).labels.tags
    assert tag(web, OWN_PAGE, route).json[NAME]["tags"] == ["基线"]
    assert web.get("/hub/api/runs").headers["X-Frame-Options"] == "SAMEORIGIN"


def test_a_write_token_alone_keeps_the_host_check_and_the_login_stays_on_this_server(client):
    web, elsewhere = client(write_token="pen"), {"Host": "hub.example"}
    assert web.post("/login", data={"token": "pen"}, headers=elsewhere).status_code == 403
    assert tag(web, WRITER | elsewhere).status_code == 403
    for place in ("//hub.example", "/\\hub.example", "https://hub.example"):
        assert web.post("/login", data={"token": "pen", "next": place}).location == "/"
    assert web.post("/login", data={"token": "pen", "next": "/\t/x"}).location == "/%09/x"


def test_pages_can_ask_what_a_visitor_may_do(store):
    def asked(app, headers=None):
        with app.test_request_context(headers=headers):
            return access()

    app = create_app(store, "sesame", write_token="pen")
    assert [asked(app, WRITER), asked(app, READER)] == ["write", "may_sign_in"]
    assert asked(create_app(store), WRITER) == asked(flask.Flask("bare"), WRITER) == access() == "read"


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
