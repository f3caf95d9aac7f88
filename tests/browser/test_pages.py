"""The dashboard in a real browser."""

import shutil
from urllib.parse import urlencode

import pytest
from browsing import HOSTILE, LOSS, drawn, place_of, query, wait_for
from playwright.sync_api import expect
from support import SAMPLES, append, cli, free_port, get, header, step_line, steps, store_logs, until, write


def test_an_empty_hub_names_what_it_watches_and_then_shows_lines_as_they_come(page, site, tmp_path):
    (tmp_path / "logs").mkdir()
    page.goto(site(tmp_path / "logs"))
    expect(page.locator("#welcome pre")).to_have_text(str(tmp_path / "logs"))
    log = write(tmp_path / "logs" / "train.log", header() + steps(1, 3))
    expect(page.get_by_role("link", name="train", exact=True)).to_be_visible()
    wait_for(page, f"{LOSS}.data[0].x.length == 3")
    expect(page.locator("#charts h3")).to_contain_text(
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
    every_chart_zoomed = "[...document.querySelectorAll('#charts .js-plotly-plot')].every(chart => Math.abs(chart._fullLayout.xaxis.range[1] - 2000) < 20)"
    wait_for(
        page,
        f"{every_chart_zoomed} && {LOSS}.data[0].x.at(-1) < 2100 && {LOSS}.data[0].x.every((x, i, all) => x == all[0] + i)",
    )
    assert float(query(page)["from"][0]) == pytest.approx(1000, abs=20)
    append(log, step_line(6001))
    expect(page.locator(".tile").first).to_contain_text("6,001")
    page.wait_for_timeout(1100)
    assert page.evaluate(every_chart_zoomed)
    assert page.wait_for_event("response").status == 204
    page.get_by_text("Reset zoom").click()
    assert wait_for(page, f"{LOSS}.data[0].x.at(-1) == 6001 && {LOSS}._fullLayout.xaxis.range[1] > 6000")
    # Wall time is the log's own, whatever the browser's zone.
    page.get_by_text("Wall time").click()
    wait_for(page, f"{LOSS}._fullLayout.xaxis.range[0].startsWith('2025-03-01 10:00:0')")
    page.mouse.move(*place_of(page, "'2025-03-01 10:20:00'", 6))
    page.mouse.down()
    page.mouse.move(*place_of(page, "'2025-03-01 10:30:00'", 6), steps=5)
    page.mouse.up()
    assert wait_for(
        page, f"Math.abs({LOSS}.data[0].x.length - 602) < 12 && {LOSS}.data[0].x.includes('2025-03-01T10:25:01.000')"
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
    expect(page.locator("#log-view .cited")).to_contain_text("iteration      620/")
    page.keyboard.press("Escape")
    expect(page.locator("#log-view")).to_be_hidden()
    page.locator("#config-search").fill("hidden_s")
    expect(page.locator("#config tbody tr:visible")).to_have_count(2)
    (tmp_path / "llama3-8b-pretrain.log").unlink()
    page.locator("tr", has_text="slowdown").get_by_role("button").click()
    expect(page.locator("#log-view")).to_contain_text("The log is gone")


def test_login_and_the_prefix_behind_nginx(page, site, nginx, log):
    upstream, port = site(log, "--token", "sesame", "--url-prefix", "/team/hub"), free_port()
    # The proxy passes the prefix on, or strips it.
    strip = "if ($cookie_strip) { rewrite ^/team/hub(/.*)$ $1 break; }"
    to = upstream.removesuffix("/team/hub")
    nginx(f"server {{ listen 127.0.0.1:{port}; location /team/hub/ {{ {strip} proxy_pass {to}; }} }}")
    until(lambda: get(f"http://127.0.0.1:{port}/team/hub/healthz")[0] == 200)
    page.expected.append("401")
    for strips in ("0", "1"):
        page.context.add_cookies([{"name": "strip", "value": strips, "url": f"http://127.0.0.1:{port}"}])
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


def test_on_a_phone_a_swipe_scrolls_long_values_wrap_and_the_theme_lasts(page, site, store):
    store_logs(store, SAMPLES / "llama3-8b-pretrain.log")
    store.set_facts("llama3-8b-pretrain", {"data": (path_of_data := "/scratch/" + "corpus_" * 30)})
    url = site()
    page.set_viewport_size({"width": 380, "height": 800})
    phone = page.devtools
    phone.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for path in ("/compare?run=llama3-8b-pretrain", "/run?run=llama3-8b-pretrain"):
        page.goto(url + path)
        drawn(page, "metric:loss", "data.length")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.locator("[data-picker=add]").click()
    assert page.locator(".menu").evaluate("menu => menu.getBoundingClientRect().right") <= 380
    page.keyboard.press("Escape")
    (x, y), before = place_of(page, 1500, 8), page.evaluate("scrollY")
    phone.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for moved in range(20, 200, 20):
        phone.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": x + 3, "y": y - moved}]})
    phone.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for(page, f"scrollY > {before} + 100")
    value = page.locator("#config td", has_text=path_of_data).first
    assert "from" not in query(page) and value.evaluate("cell => cell.getBoundingClientRect().right") <= 380
    page.locator("#theme").click()
    page.goto(url)
    drawn(page, "metric:loss", "data.length")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    expect(page.locator(".ag-root-wrapper")).to_have_css("background-color", "rgb(26, 32, 40)")
    assert page.get_by_placeholder("Filter runs").bounding_box()["width"] > 100
