"""A run's charts and panels: true to the log, and with nothing cut in silence."""

import json
import math
from datetime import date

import pytest
from browsing import card, choose, drawn, place_of, query, wait_for
from playwright.sync_api import expect
from support import cli, header, loaded, saved, step_line, steps, store_logs, write


def test_smoothing_hides_no_nan_a_constant_has_its_own_scale_and_a_zoom_refits(page, site, store, log):
    first = steps(1, 60) + steps(61, 70, loss=50)
    write(log, header() + first + header() + loaded(60) + steps(61, 179) + steps(180, 200, loss=math.nan))
    store_logs(store, log)
    page.goto(site() + "/run?run=train&smooth=0.9")
    smoothed = drawn(page, "metric:loss", "data.find(trace => trace.name == 'train, smoothed').y")
    assert smoothed[179:] == [None] * 21 and None not in smoothed[:179]
    expect(card(page, "metric:loss")).to_contain_text("× marks NaN")
    assert drawn(page, "metric:lr", "axes.yaxis.range") == pytest.approx([0.9e-4, 1.1e-4])
    assert drawn(page, "metric:loss", "axes.yaxis.range")[1] > 50
    page.mouse.move(*place_of(page, 100, 25))
    page.mouse.down()
    page.mouse.move(*place_of(page, 150, 25), steps=5)
    page.mouse.up()
    low, high = drawn(page, "metric:loss", "axes.yaxis.range[1] < 50 && axes.yaxis.range")
    assert 3.4 < low < 3.55 and 3.95 < high < 4.2


def test_every_metric_is_drawn_as_it_comes_into_sight_and_can_be_found_pinned_and_saved(page, site, store, tmp_path):
    def row(step):
        own = {"step": step, "loss": 0.01, "reward": step / 20, "kl": 0.02, "completions/mean_length": 300}
        return json.dumps(own | {f"layer{index // 10}/stat{index % 10}": index + step for index in range(300)})

    store_logs(store, write(tmp_path / "grpo.jsonl", "".join(row(step) + "\n" for step in range(1, 21))))
    page.goto(site() + "/run?run=grpo")
    expect(page.locator(".tile span")).to_have_text(["Step", "Reward", "KL", "Response length", "Loss"])
    expect(page.locator("#charts h3")).to_contain_text(["Reward", "KL", "Response length", "Loss"])
    drawn(page, "metric:reward", "data[0].y.at(-1) == 1")
    expect(page.locator(".section h2")).to_have_text(["completions", *(f"layer{index}" for index in range(30))])
    assert drawn(page, "metric:layer29/stat9", "data[0].y[0]") == 300
    assert page.locator(".js-plotly-plot").count() < 40

    card(page, "metric:layer29/stat9").get_by_label("Pin to the top").click()
    expect(page.locator("[data-section=Pinned] h3")).to_have_text(["layer29/stat9"])
    page.get_by_text("Add a metric").click()
    page.keyboard.insert_text("grad_norm")
    expect(page.get_by_text("Nothing to choose")).to_be_visible()
    page.keyboard.press("Escape")
    choose(page, "add", "layer3/stat1")
    expect(page.locator("[data-section=Pinned] h3")).to_have_text(["layer29/stat9", "layer3/stat1"])
    page.get_by_placeholder("Search 304 metrics").fill("LAYER7/ t5")
    expect(page.locator(".chart h3")).to_have_text(["layer7/stat5"])
    drawn(page, "metric:layer7/stat5", "data[0].y[0] == 76")
    with page.expect_download() as download:
        page.get_by_label("Download as PNG").click()
    assert download.value.suggested_filename == "layer7-stat5.png"
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    assert query(page) == {"run": ["grpo"], "metric": ["layer29/stat9", "layer3/stat1"], "find": ["LAYER7/ t5"]}


def test_no_gpu_save_path_or_pinned_metric_is_cut_on_the_page_or_in_the_report(page, site, store, log, tmp_path):
    path = "/ckpt/" + "a-long-folder/" * 20 + "end"
    memory = "[Rank {0}] (after 1 iterations) memory (MB) | allocated: 1000 | max allocated: {1} | reserved: {1} | max reserved: {1}\n"
    ranks = "".join(memory.format(rank, 80896 if rank == 100 else 40960) for rank in range(128))
    extras = "".join(f" m{index}: {index} |" for index in range(30))
    saves = "".join(
        step_line(step)[:-1] + f"{extras}\n" + saved(step).replace("/ckpt/a", path) for step in range(1, 31)
    )
    store_logs(store, write(log, header() + ranks + saves))
    cli("report", "train", "--out", "report.html")

    page.goto(site() + "/run?run=train&metric=nothing" + "".join(f"&metric=m{index}" for index in range(30)))
    expect(page.locator("[data-section=Pinned] .chart")).to_have_count(30)
    expect(page.locator("#charts .note")).to_have_text("No run here has nothing.")
    expect(page.locator("#gpus tbody tr").first).to_contain_text("10079 GiB")
    page.get_by_role("button", name="Show all 128 rows").click()
    assert page.locator("#gpus .scrolls").evaluate("box => box.scrollHeight == box.clientHeight")
    expect(page.locator("#events tbody tr", has_text=path)).to_have_count(30)

    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("main")).to_contain_text(f"Made by trainhub on {date.today()}")
    expect(page.locator("main")).to_contain_text("Not drawn here:")
    assert wait_for(
        page, "[...document.querySelectorAll('.scrolls')].every(box => box.scrollHeight <= box.clientHeight)"
    )
    expect(page.locator("tr", has_text="GiB")).to_have_count(128)


def test_a_chart_may_be_erased_at_any_moment_of_its_drawing(page, site, store, log):
    store_logs(store, log)
    page.goto(site() + "/run?run=train")
    drawn(page, "metric:loss", "data.length")
    left = page.evaluate(
        """async () => {
            const { draw, erase } = await import("/assets/modules/plot.js");
            const card = document.querySelector(".chart[data-chart='metric:loss']");
            const figure = { caption: "", notes: [], data: [{ x: [1, 2], y: [3, 4] }], layout: {} };
            const left = [];
            for (let ticks = 0; ticks < 12; ticks++) {
                const drawing = draw(card, structuredClone(figure));
                for (let tick = 0; tick < ticks; tick++) await null;
                await Promise.all([drawing, erase(card)]);
                left.push(card.querySelectorAll(".trace").length);
            }
            return left;
        }"""
    )
    assert left == [0] * 12
