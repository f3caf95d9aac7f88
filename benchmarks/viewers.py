"""Twenty open pages of one live run, making the requests that a browser makes."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from measure import fetch, report
from workloads import megatron

CHARTS = [{"chart": name} for name in ("loss", "lr", "grad_norm", "tokens_per_s", "step_time_s")]


def _call(url: str, callback: dict[str, Any], page: dict[str, Any]) -> dict[str, Any]:
    """Run a Dash callback on the page's properties, and take in what it changes."""

    def spelled(id: str, property: str) -> Any:
        if id.startswith("{"):
            return [{"id": chart, "property": property, "value": chart} for chart in CHARTS]
        return {"id": id, "property": property, "value": page.get(id)}

    outputs = [spelled(*output.rsplit(".", 1)) for output in callback["output"].strip(".").split("...")]
    body = {part: [spelled(**wanted) for wanted in callback[part]] for part in ("inputs", "state")}
    body |= {"output": callback["output"], "outputs": outputs if len(outputs) > 1 else outputs[0], "changedPropIds": []}
    changed = json.loads(fetch(url + "/_dash-update-component", body) or "{}").get("response", {})
    page |= {id: next(iter(properties.values())) for id, properties in changed.items()}
    return changed


def viewers(url: str, log: Path, steps: int) -> None:
    """Each page asks for news every second, and then for its panels and charts. A step comes each second."""
    callbacks = json.loads(fetch(url + "/_dash-dependencies"))
    news, *updates = (
        next(callback for callback in callbacks if output in callback["output"])
        for output in ("version.data", "run-head.children", ".figure")
    )
    times, errors, done = [], [], threading.Event()

    def view() -> int:
        page: dict[str, Any] = {"kind": "run", "view": "?run=live"}
        while not done.wait(1):
            began = time.perf_counter()
            try:
                for update in updates if _call(url, news, page) else ():
                    _call(url, update, page)
            except OSError as error:
                errors.append(error)
            times.append(time.perf_counter() - began)
        return int(page['{"chart":"lr"}']["data"][0]["x"][-1])

    with ThreadPoolExecutor(20) as pool, log.open("a", buffering=1) as file:
        pages = [pool.submit(view) for _ in range(20)]
        for step, line in enumerate(megatron(30), 1):
            before, _, rest = line.partition(" iteration ")
            file.write(f"{before} iteration {steps + step}/ {2 * steps} |{rest.partition('|')[2]}")
            time.sleep(1)
        done.set()
        assert all(page.result() > steps for page in pages)
    detail = "{:,} refreshes, median {:.2f} s, p95 {:.2f} s".format(len(times), *np.percentile(times, [50, 95]))
    report("20 viewers of that run, live: errors", detail, len(errors), most=0)
