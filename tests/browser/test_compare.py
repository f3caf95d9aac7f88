"""The Compare page."""

import math
from urllib.parse import urlencode

import pytest
from browsing import card, choose, drawn, query
from playwright.sync_api import expect
from support import SAMPLES, header, steps, store_logs, write


def test_a_copy_that_turns_nan_parts_there_and_runs_are_compared_at_equal_tokens(page, site, store, tmp_path):
    store_logs(store, write(tmp_path / "good.log", header() + steps(1, 200)))
    store_logs(store, write(tmp_path / "copy.log", header() + steps(1, 179) + steps(180, 200, loss=math.nan)))
    for name in ("llama3-8b-pretrain", "cpm-9g-pretrain", "own-script"):
        store_logs(store, SAMPLES / f"{name}.log")
    url = site()
    page.goto(f"{url}/compare?run=copy&run=good")
    expect(page.locator("#sweep")).to_contain_text("part at step 180, where the loss of copy is NaN")
    expect(card(page, "difference").locator("h3")).to_contain_text("Loss minus the baseline's good")

    page.goto(f"{url}/compare?run=llama3-8b-pretrain&run=cpm-9g-pretrain&run=own-script&run=gone&x=tokens")
    tokens, difference = drawn(page, "difference", "data.length == 1 && [data[0].x.at(-1), data[0].y.at(-1)]")
    assert (tokens, difference) == (pytest.approx(236e6, rel=0.002), pytest.approx(-4.72, abs=0.03))
    expect(card(page, "metric:loss")).to_contain_text("Not drawn: own-script, with no token count")
    expect(page.locator("#sweep .note")).to_contain_text("There is no run gone")
    with page.expect_download() as download:
        page.get_by_text("CSV").click()
    assert len(download.value.path().read_text().splitlines()) > 2340 + 900


def test_a_sweep_of_speeds_is_not_led_by_a_run_that_died_or_barely_began(page, site, store, tmp_path):
    def settings(tp, mbs, **more):
        return header(tensor_model_parallel_size=tp, micro_batch_size=mbs, **more)

    logs = {
        "a_tp-1_mbs-4": settings(1, 4) + "torch.OutOfMemoryError: CUDA out of memory.\n",
        "b_tp-1_mbs-2": settings(1, 2) + steps(1, 3, ms=100),
        "c_tp-2_mbs-1": settings(2, 1) + steps(1, 100, ms=900),
        "d_tp-2_mbs-2": settings(2, 2, zero_stage=1) + steps(1, 100, ms=800),
    }
    for name, text in logs.items():
        store_logs(store, write(tmp_path / f"{name}.log", text))
    page.goto(f"{site()}/compare?{urlencode({'run': list(logs)}, doseq=True)}")
    expect(page.locator("#sweep tbody .key")).to_have_text(list(logs)[::-1])
    heads = page.locator("#sweep th").all_text_contents()
    assert [heads.count(head) for head in ("tp", "mbs", "zero", "loss at 3.28M tokens")] == [1, 1, 1, 1]
    expect(card(page, "difference").locator("h3")).to_contain_text("c_tp-2_mbs-1")
    expect(page.locator("#differing td:first-child")).to_have_text(
        ["micro_batch_size", "tensor_model_parallel_size", "zero_stage"]
    )


def test_sixty_runs_are_ranked_by_any_figure_and_grouped_over_their_seeds(page, site, store, tmp_path):
    for lr, loss in ((1e-5, 4), (1e-4, 2), (1e-3, 3)):
        for seed in range(20):
            text = header(lr=lr, seed=seed) + steps(1, 4, loss=loss + seed % 2, ms=1000 - 10 * loss)
            write(tmp_path / "logs" / "sweep" / f"lr-{lr:g}_seed-{seed}.log", text)
    write(tmp_path / "logs" / "other.log", steps(1, 3))
    store_logs(store, tmp_path / "logs")
    page.goto(f"{site()}/compare?run=sweep/*")
    expect(page.locator("#sweep tbody tr")).to_have_count(60)
    expect(page.locator("#sweep tbody tr").first).to_contain_text("lr-0.0001")
    page.get_by_role("button", name="step time").click()
    expect(page.locator("#sweep tbody tr").first).to_contain_text("lr-1e-05")
    page.get_by_role("button", name="last loss").click()
    expect(page.locator("#sweep tbody tr").first).to_contain_text("lr-0.0001")
    drawn(page, "metric:loss", "data.length == 60")
    page.locator("#sweep .key").first.hover()
    expect(card(page, "metric:loss").locator(".trace:not(.faded)")).to_have_count(1)

    choose(page, "group", "lr")
    expect(page.locator("#sweep tbody tr:visible")).to_contain_text(["2.5 ± 0.51", "3.5 ± 0.51", "4.5 ± 0.51"])
    mean, band = drawn(page, "metric:loss", "data.length == 6 && data.filter(trace => trace.meta.line == 'lr=0.0001')")
    assert mean["y"] == [2.5] * 4 and max(band["y"]) == pytest.approx(2.5 + 0.513, abs=1e-3)
    expect(card(page, "against").locator("h3")).to_contain_text("Last loss against lr")
    line = drawn(page, "against", "axes.xaxis.type == 'log' && data.at(-1).error_y && data.at(-1)")
    assert (line["x"], line["y"]) == ([1e-5, 1e-4, 1e-3], [4.5, 2.5, 3.5])
    assert query(page) == {"run": ["sweep/*"], "sort": ["loss"], "group": ["lr"]}
