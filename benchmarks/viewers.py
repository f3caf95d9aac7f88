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

CHARTS = [f"metric:{name}" for name in ("loss", "lr", "grad_norm", "tokens_per_s", "step_time_s")]


def viewers(url: str, log: Path, steps: int) -> None:
    """Each page asks every second for what has changed in its panels and charts. A step comes each second."""
    times, errors, done = [], [], threading.Event()

    def view() -> int:
        question: dict[str, Any] = {"query": "?run=live", "charts": CHARTS, "known": {}}
        parts = {}
        while not done.wait(1):
            began = time.perf_counter()
            try:
                answer = json.loads(fetch(url + "/_page/run", question) or "{}")
                question["version"] = answer.get("version", question.get("version"))
                for key, digest, part in answer.get("parts", ()):
                    question["known"][key], parts[key] = digest, part
            except OSError as error:
                errors.append(error)
            times.append(time.perf_counter() - began)
        return int(parts["figure:metric:lr"]["data"][0]["x"][-1])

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
