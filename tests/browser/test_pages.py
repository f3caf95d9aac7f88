"""The dashboard in a real browser."""

import shutil
from urllib.parse import urlencode

import pytest
from browsing import HOSTILE, LOSS, place_of, query, wait_for
from jobs import slurm_job
from playwright.sync_api import expect
from support import SAMPLES, append, cli, free_port, get, header, step_line, steps, store_logs, until, write


def test_an_empty_hub_says_how_to_add_runs_and_then_shows_lines_as_they_come(page, site, tmp_path):
    (tmp_path / "logs").mkdir()
    page.goto(site(tmp_path / "logs"))
    expect(page.get_by_text("trainhub ingest")).to_be_visible()
    log = write(tmp_path / "logs" / "train.log", header() + steps(1, 3))
    expect(page.get_by_role("link", name="train", exact=True)).to_be_visible()
    wait_for(page, f"{LOSS}.data[0].x.length == 3")
    expect(page.locator(".gtitle")).to_contain_text(
        ["Loss", "Learning rate", "Grad norm", "tokens/s derived", "Step time"]
    )
    append(log, step_line(4, 1.25))
    assert wait_for(page, f"{LOSS}.data[0].x.at(-1) == 4 && {LOSS}.data[0].y.at(-1) == 1.25")


def test_a_live_update_keeps_the_zoom_and_nothing_is_sent_while_nothing_changes(page, site, log):
    append(log, steps(101, 6000))
    page.goto(site(log) + "/run?run=train")
    wait_for(page, f"{LOSS}.data[0].x.at(-1) == 6000 && {LOSS}.data[0].x.length < 2000")
    page.mouse.move(*place_of(page, 1000, 5))
    page.mouse.down()
    page.mouse.move(*place_of(page, 2000, 5), steps=5)
    page.mouse.up()
    every_chart_zoomed = "[...document.querySelectorAll('.js-plotly-plot')].every(chart => Math.abs(chart._fullLayout.xaxis.range[1] - 2000) < 20)"
    wait_for(
        page,
        f"{every_chart_zoomed} && {LOSS}.data[0].x.at(-1) < 2100 && {LOSS}.data[0].x.every((x, i, all) => x == all[0] + i)",
    )
    assert float(query(page)["from"][0]) == pytest.approx(1000, abs=20)
    append(log, step_line(6001))
    expect(page.locator(".tile").first).to_contain_text("6,001")
    page.wait_for_timeout(1500)
    assert page.evaluate(every_chart_zoomed)
    statuses = []
    page.on("response", lambda response: statuses.append(response.status))
    until(lambda: page.wait_for_timeout(100) or len(statuses) >= 2)
    assert set(statuses) == {204}
    page.get_by_text("Reset zoom").click()
    assert wait_for(page, f"{LOSS}.data[0].x.at(-1) == 6001 && {LOSS}._fullLayout.xaxis.range[1] > 6000")


def test_wall_time_is_the_logs_own_whatever_the_browsers_zone(page, site, log):
    page.goto(site(log) + "/run?run=train&x=wall")
    wait_for(page, f"{LOSS}._fullLayout.xaxis.range[0].startsWith('2025-03-01 10:00:0')")
    page.mouse.move(*place_of(page, "'2025-03-01 10:00:20'", 6))
    page.mouse.down()
    page.mouse.move(*place_of(page, "'2025-03-01 10:00:40'", 6), steps=5)
    page.mouse.up()
    assert wait_for(
        page, f"Math.abs({LOSS}.data[0].x.length - 22) < 3 && {LOSS}.data[0].x.includes('2025-03-01T10:00:30.000')"
    )


def test_the_run_page_leads_from_points_and_events_to_the_log(page, site, store, tmp_path):
    log = shutil.copy(SAMPLES / "llama3-8b-pretrain.log", tmp_path)
    spike = store_logs(store, log).rows(["step", "loss"]).to_pylist()[619]
    page.goto(site() + "/run?run=llama3-8b-pretrain")
    expect(page.locator(".cause")).to_contain_text("gpu_hardware on rank 43")
    expect(page.locator(".cause .cited")).to_contain_text("uncorrectable ECC")
    expect(page.locator(".timeline .down")).to_be_visible()
    names = wait_for(page, f"{LOSS}.data.map(trace => trace.name).length > 3 && {LOSS}.data.map(trace => trace.name)")
    assert {"superseded", "checkpoint", "restart", "spike"} <= set(names)
    x, y = place_of(page, spike["step"], spike["loss"])
    page.mouse.move(x, y - 1)
    page.wait_for_timeout(300)
    page.mouse.click(x, y - 1)
    expect(page.locator("#drawer .cited")).to_contain_text("iteration      620/")
    page.keyboard.press("Escape")
    expect(page.locator("#drawer")).to_be_empty()
    page.locator("#config-search").fill("hidden_s")
    expect(page.locator("#config-grid .ag-row")).to_have_count(2)
    (tmp_path / "llama3-8b-pretrain.log").unlink()
    page.locator("tr", has_text="slowdown").get_by_role("button").click()
    expect(page.locator("#drawer")).to_contain_text("The log is gone")


def test_from_the_list_to_a_comparison_whose_link_shows_a_teammate_the_same(page, site, store):
    store_logs(store, SAMPLES / "sweep")
    page.goto(site())
    expect(page.locator(".ag-row[row-index='0']")).to_contain_text("cuda_oom")
    page.get_by_placeholder("Filter runs").fill("tp-2")
    expect(page.locator("#runs-grid .ag-row a")).to_have_count(2)
    for index in range(2):
        page.locator(f"#runs-grid .ag-row[row-index='{index}'] input[type=checkbox]").check()
        until(lambda index=index: page.wait_for_timeout(50) or len(query(page).get("run", [])) == index + 1)
    page.locator("#to-compare").click()
    expect(page.locator("#sweep tbody tr").first).to_contain_text("mbs-2")
    expect(page.locator("#differing")).to_contain_text("micro_batch_size")
    page.get_by_text("Tokens", exact=True).click()
    page.get_by_text("Log scale").click()
    page.get_by_role("slider").press("End")
    page.get_by_text("Add a metric").click()
    page.get_by_role("option", name="loss_scale").click()
    until(lambda: page.wait_for_timeout(50) or query(page).keys() >= {"x", "log", "smooth", "metric"})
    page.goto(page.url)
    assert wait_for(
        page,
        f"{LOSS}.data.length == 4 && {LOSS}.data[0].x.at(-1) == 200 * 64 * 8192 && {LOSS}._fullLayout.yaxis.type == 'log'",
    )
    expect(page.locator(".gtitle")).to_contain_text(["Loss minus the baseline", "loss_scale"])
    with page.expect_download() as download:
        page.get_by_text("CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 401


def test_login_and_the_prefix_behind_nginx(page, site, spawn, nginx, log, tmp_path):
    upstream, ports = site(log, "--token", "sesame", "--url-prefix", "/team/hub"), [free_port(), free_port()]
    # One proxy passes the prefix on, and the other strips it.
    targets = (upstream.removesuffix("/team/hub"), upstream.removesuffix("team/hub"))
    servers = "".join(
        f"server {{ listen 127.0.0.1:{port}; location /team/hub/ {{ proxy_pass {to}; }} }}"
        for port, to in zip(ports, targets, strict=True)
    )
    places = "".join(
        f"{kind}_temp_path {tmp_path}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    settings = (
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {places} {servers} }}"
    )
    spawn(nginx, "-e", "stderr", "-c", write(tmp_path / "nginx.conf", settings))
    page.expected.append("401")
    for port in ports:
        until(lambda port=port: get(f"http://127.0.0.1:{port}/team/hub/healthz")[0] == 200)
        page.goto(f"http://127.0.0.1:{port}/team/hub/?log=1")
        for token, shown in (("wrong", "That is not the token"), ("sesame", "Runs")):
            page.locator("#token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("body")).to_contain_text(shown)
        assert query(page) == {"log": ["1"]}
        page.get_by_role("link", name="train", exact=True).click()
        page.wait_for_url("**/team/hub/run?run=train")
        assert wait_for(page, f"{LOSS}.data[0].x.length == 100")
        page.context.clear_cookies()
        expect(page.locator("#token")).to_be_visible()


def test_a_page_says_when_it_has_lost_its_server_and_then_catches_up(page, site, log):
    page.expected += ["ERR_INTERNET_DISCONNECTED", "did not respond"]
    page.goto(site(log) + "/run?run=train")
    wait_for(page, f"{LOSS}.data[0].x.length == 100")
    page.context.set_offline(True)
    expect(page.locator("html")).to_have_class("offline")
    append(log, step_line(101))
    page.context.set_offline(False)
    assert wait_for(page, f"{LOSS}.data[0].x.length == 101")
    expect(page.locator("html")).not_to_have_class("offline")


def test_a_hostile_name_and_log_stay_text_on_every_page_and_in_the_report(page, site, store, log, tmp_path):
    append(log, f"RuntimeError: CUDA out of memory. {HOSTILE}\n")
    store_logs(store, log, run=HOSTILE)
    store_logs(store, write(tmp_path / "other.log", header(note=HOSTILE) + steps(1, 9)))
    cli("report", "--all", "--out", "report.html")
    url, both = site(), urlencode({"run": [HOSTILE, "other"]}, doseq=True)
    for address in (url, f"{url}/run?{both}", f"{url}/compare?{both}", (tmp_path / "report.html").as_uri()):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        wait_for(page, f"{LOSS}._fullData[0].x.length == 100")
        page.evaluate(f"Plotly.Fx.hover({LOSS}, [{{curveNumber: 0, pointNumber: 5}}])")
        expect(page.locator(".hovertext")).to_contain_text("<img src=x")
        assert page.locator("main img, main svg a, main a[href^='http']").count() == 0


def test_a_phone_needs_no_sideways_scrolling_and_the_theme_can_be_switched(page, site, store):
    store_logs(store, SAMPLES / "llama3-8b-pretrain.log")
    url = site()
    page.set_viewport_size({"width": 380, "height": 800})
    for path in ("/", "/run?run=llama3-8b-pretrain", "/compare?run=llama3-8b-pretrain"):
        page.goto(url + path)
        wait_for(page, f"{LOSS}.data.length")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator("#theme").click()
    page.goto(url + "/run?run=nothing")
    expect(page.locator("main")).to_contain_text("There is no run")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.goto(url)
    expect(page.locator(".ag-root-wrapper")).to_have_css("background-color", "rgb(26, 32, 40)")
    assert page.get_by_placeholder("Filter runs").bounding_box()["width"] > 150


def test_a_chain_is_one_row_that_opens_to_its_jobs(page, site, tmp_path):
    slurm_job(tmp_path / "logs", 101, 0, 1, 24)
    slurm_job(tmp_path / "logs", 102, 1, 21, 43, end=None)
    page.goto(site(tmp_path / "logs"))
    expect(page.locator(".ag-row a")).to_have_text(["big"])
    expect(page.locator("#tally")).to_have_text("1 stopped")
    page.get_by_role("button", name="2 jobs").click()
    expect(page.locator(".ag-row a")).to_have_count(3)
    page.get_by_role("link", name="slurm-101").click()
    page.get_by_role("link", name="job 1 of 2 in the chain big").click()
    wait_for(page, f"{LOSS}.data.some((trace) => trace.x.length == 43)")
    expect(page.get_by_text("time_limit (slurm-101.err:1)")).to_be_visible()
    slurm_job(tmp_path / "logs", 103, 2, 41, 60, end=None)
    wait_for(page, f"{LOSS}.data.some((trace) => trace.x.length == 60)")
