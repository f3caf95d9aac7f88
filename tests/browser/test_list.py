"""The list of runs as a workspace."""

import os
import time

from browsing import LOSS, choose, drawn, growing, listed, query, slow_down, wait_for
from jobs import slurm_job
from playwright.sync_api import expect
from support import header, steps, store_logs, write

LONG = "qwen2.5-72b-instruct_sft_openhermes_packing_flash-attn2_zero3-offload_cosine_warmup-0.03_seed-1"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 179.00 MiB\n"


def validation(step, loss):
    return f" validation loss at iteration {step} | lm loss value: {loss:.6E} | lm loss PPL: 9.0E+00 |\n"


def test_ticks_last_through_live_updates_and_slow_replies_and_go_along_to_compare(page, site, log):
    names = [f"done-{number}" for number in range(1, 10)]
    for number, name in enumerate(names):
        write(log.with_name(f"{name}.log"), header(seed=number) + steps(1, 20, loss=2 + number))
    page.goto(site(log.parent))
    with growing(log, 101):
        listed(page, ["▾ Live and newly broken", "train", "▾ Top level", *names])
        slow_down(page, 0.3)
        for name in names:
            page.get_by_label(f"Tick {name}", exact=True).check()
            page.wait_for_timeout(150)
        pens = drawn(page, "metric:loss", "data.length == 9 && data.map(trace => trace.line.color + trace.line.dash)")
        expect(page.locator(".ag-row input:checked")).to_have_count(9 + 1)  # and their folder's
    assert query(page) == {"run": names} and len(set(pens)) == 9
    assert page.get_by_role("banner").get_by_role("link", name="Compare").evaluate(
        "link => link.search"
    ) == "?" + "&".join(f"run={name}" for name in names)


def test_groups_columns_sort_and_filters_and_that_they_are_in_the_link(page, site, store, tmp_path):
    logs = tmp_path / "logs"
    for number, (name, lr) in enumerate({"run-9": 1e-4, "run-10": 3e-4, "run-179": 2e-4, LONG: 4e-4}.items()):
        text = header(lr=lr) + steps(1, 20, loss=3 + number) + validation(10, 9 - number) + validation(20, 9.5)
        write(logs / "sweep" / f"{name}.log", text)
    write(logs / "new.log", steps(1, 5, clock=False) + OOM)
    os.utime(write(logs / "old.log", steps(1, 6, loss=2, clock=False) + OOM), (time.time() - 9e5,) * 2)
    store_logs(store, logs)
    page.goto(site())
    sweep = [LONG, "run-9", "run-10", "run-179"]
    listed(page, ["▾ Live and newly broken", "new", "▾ Top level", "old", "▾ sweep/", *sweep])
    assert page.get_by_role("link", name=LONG).evaluate("link => link.scrollWidth <= link.clientWidth")
    expect(page.locator("[row-id='run:sweep/run-9'] [col-id=updated]")).to_have_text("Mar 1, 2025")

    page.get_by_placeholder("Filter runs").fill("179")
    listed(page, ["▾ sweep/", "run-179"])
    drawn(page, "metric:loss", "data.length == 1 && data[0].name == 'sweep/run-179'")
    page.get_by_placeholder("Filter runs").fill("-status:failed")
    choose(page, "column", "lr")
    expect(page.locator("[row-id='run:sweep/run-10'] [col-id='setting:lr']")).to_have_text("0.0003")
    page.get_by_text("Best eval loss").click()
    listed(page, [f"sweep/{name}" for name in (LONG, "run-179", "run-10", "run-9")])
    head = page.locator(".ag-header-cell[col-id=loss]")
    head.hover()
    head.locator(".ag-header-cell-filter-button").click()
    page.locator(".ag-filter .ag-picker-field-wrapper").first.click()
    page.get_by_role("option", name="Less than", exact=True).click()
    page.locator(".ag-filter input:visible").first.fill("5")
    listed(page, ["sweep/run-10", "sweep/run-9"])
    page.keyboard.press("Escape")

    page.get_by_role("link", name="run-9").click()
    expect(page.locator(".tile", has_text="Best eval loss")).to_contain_text("at step 10; now 9.5")
    page.go_back()
    listed(page, ["sweep/run-10", "sweep/run-9"])
    assert page.evaluate("performance.getEntriesByType('navigation')[0].type") == "back_forward"  # loaded from its link
    expect(page.locator("#list-foot")).to_contain_text("2 of 6 runs match")
    page.get_by_role("button", name="Clear column filters").click()
    page.get_by_role("button", name="Group by folder").click()
    listed(page, ["▾ sweep/", *sweep])
    assert query(page) == {"q": ["-status:failed"], "column": ["setting:lr"]}


def test_the_list_counts_the_runs_that_are_out_of_sight(page, site, store, tmp_path):
    store_logs(store, *(write(tmp_path / f"run-{n}.log", steps(1, 2, loss=2 + n)) for n in range(12)))
    page.set_viewport_size({"width": 1280, "height": 420})
    page.goto(site())
    expect(page.locator("#rows-below")).to_contain_text("more below")
    page.locator(".ag-row").first.hover()
    page.mouse.wheel(0, 1000)
    expect(page.locator("#rows-below")).to_be_empty()


def test_a_chain_is_one_row_that_opens_to_its_jobs(page, site, tmp_path):
    slurm_job(tmp_path / "logs", 101, 0, 1, 24)
    slurm_job(tmp_path / "logs", 102, 1, 21, 43, end=None)
    page.goto(site(tmp_path / "logs"))
    listed(page, ["big"])
    expect(page.locator("#tally")).to_have_text("1 stopped")
    page.get_by_role("button", name="2 jobs").click()
    listed(page, ["big", "slurm-102", "slurm-101"])
    page.get_by_role("link", name="slurm-101").click()
    page.get_by_role("link", name="job 1 of 2 in the chain big").click()
    wait_for(page, f"{LOSS}.data.some((trace) => trace.x.length == 43)")
    expect(page.get_by_text("time_limit (slurm-101.err:1)")).to_be_visible()
    slurm_job(tmp_path / "logs", 103, 2, 41, 60, end=None)
    wait_for(page, f"{LOSS}.data.some((trace) => trace.x.length == 60)")


def test_a_holder_of_the_write_token_tags_annotates_and_hides(page, site, store, log):
    store_logs(store, log)
    store_logs(store, write(log.with_name("other.log"), steps(1, 5, loss=9)))
    page.goto(site("--write-token", "sesame") + "/?run=train")
    page.get_by_role("button", name="Sign in to label").click()
    page.locator("#token").fill("sesame")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Label…").click()
    page.get_by_label("Add tags").fill("基线, <b>x</b>")
    page.get_by_role("dialog").get_by_label("Note").fill("keep this")
    page.get_by_label("Hide from the list").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("[row-id='run:train'] .tag")).to_have_text(["<b>x</b>", "基线"])
    assert vars(store.run("train").labels) == {"tags": ("<b>x</b>", "基线"), "note": "keep this", "hidden": True}
    page.get_by_role("button", name="Untick all").click()
    listed(page, ["other"])
    page.get_by_role("button", name="Show 1 hidden").click()
    listed(page, ["other", "train"])
    page.get_by_placeholder("Filter runs").fill("tag:基线")
    listed(page, ["train"])
