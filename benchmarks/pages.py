"""How long a run's page takes to open in Chromium, with few metrics and with many."""

import json
import random
import shutil
import time
from functools import partial
from pathlib import Path

from measure import TRAINHUB, Cost, cost, free_port, report, running, scratch, side_by_side, wait_for
from playwright.sync_api import BrowserContext, sync_playwright

STEPS = 2000
ALL_IN_SIGHT_ARE_DRAWN = """() => {
  const isInSight = (card) => card.getBoundingClientRect().top < innerHeight;
  const cards = [...document.querySelectorAll(".chart")].filter(isInSight);
  return cards.length > 0 && cards.every((card) => card.querySelector(".trace"));
}"""


def _write(log: Path, metrics: int) -> None:
    draw = random.Random(0).random
    with log.open("w") as file:
        for step in range(1, STEPS + 1):
            row = {"step": step, "loss": 3 / step**0.2, "lr": 3e-4, "grad_norm": draw(), "step_time": 1 + draw() / 9}
            row |= {f"layer{index // 10}/stat{index % 10}": round(draw(), 4) for index in range(metrics - 4)}
            print(json.dumps(row), file=file)


def _open(context: BrowserContext, store: Path, port: int, run: str) -> Cost:
    """On a server that has loaded its pages but has not read the run, in a browser that has the scripts."""
    url, page = f"http://127.0.0.1:{port}", context.new_page()
    with running(*TRAINHUB, "serve", "--store", store, "--port", port):
        wait_for(f"{url}/_dash-layout", bool)
        began = time.perf_counter()
        page.goto(f"{url}/run?run={run}", wait_until="commit")
        while not page.evaluate(ALL_IN_SIGHT_ARE_DRAWN):
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        page.close()
    return Cost(seconds)


def pages() -> None:
    with scratch() as folder, sync_playwright() as playwright:
        for metrics in (5, 500):
            _write(log := folder / f"{metrics}.jsonl", metrics)
            cost(*TRAINHUB, "ingest", log, "--store", folder / "store")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        context = browser.new_context(viewport={"width": 1280, "height": 1000})
        opening = partial(_open, context, folder / "store", free_port())
        opening("5")
        few, many = side_by_side(partial(opening, "5"), partial(opening, "500"), repeats=7)
    detail = f"{many.seconds:.2f} s; with 5 metrics {few.seconds:.2f} s"
    report("a page of 500 metrics, times one of 5", detail, many.seconds / few.seconds, most=2)
