"""What several test files need: log lines, the command line, and waiting."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
import urllib.error
import urllib.request
from datetime import datetime, timedelta
from pathlib import Path

import fork_servers

from hub.analysis.cause import blame_for
from hub.ingest.follower import Follower
from hub.ingest.format_choice import FormatChoice
from hub.ingest.once import ingest, read_log
from hub.plain import records
from hub.sources.discover import discover
from hub.store.folder import Store
from hub.words.causes import explain

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
CASES = sorted(FIXTURES.glob("logs/*/*.log"))
SAMPLES = ROOT / "sample_logs"
TRAINHUB = [sys.executable, "-m", "trainhub"]
START = datetime(2025, 3, 1, 10)
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def case(name):
    return next(path for path in CASES if path.stem == name)


def loss_at(step):
    return round(2 + 6 / (1 + step / 50) + 0.01 * (step * 7 % 5), 5)


def step_line(step, loss=None, *, total=100000, ms=1000.0, at=None, norm=0.5, clock=True):
    """Megatron's line, one second a step from START."""
    stamp = f" [{at or START + timedelta(seconds=step):%Y-%m-%d %H:%M:%S}]" if clock else ""
    return (
        f"{stamp} iteration {step:8d}/{total:8d} | consumed samples: {step * 16:12d} |"
        f" elapsed time per iteration (ms): {ms:.1f} | learning rate: 1.000000E-04 | global batch size:    16 |"
        f" lm loss: {loss_at(step) if loss is None else loss:.6E} | loss scale: 1.0 | grad norm: {norm:.3f} |"
        " number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def steps(first, last, **more):
    return "".join(step_line(step, **more) for step in range(first, last + 1))


def header(**settings):
    settings = {"world_size": 8, "seq_length": 2048, "global_batch_size": 16} | settings
    dump = "".join(f"  {key} {'.' * 20} {value}\n" for key, value in settings.items())
    return f"using world size: {settings['world_size']}, data-parallel size: 8\n----- arguments -----\n{dump}"


def loaded(step):
    return f"  successfully loaded checkpoint from /ckpt/a [ t 1/1, p 1/1 ] at iteration {step}\n"


def saved(step):
    return f"  successfully saved checkpoint from iteration {step:7d} to /ckpt/a [ t 1/1, p 1/1 ]\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


def read(*paths):
    return read_log(list(map(str, paths)), FormatChoice())


def column(run, name, **options):
    return run.rows([name], **options)[name].to_pylist()


def cause_of(run):
    blame = blame_for(run.attempts[-1]) if run.attempts else None
    return blame and explain(blame)


def reading(run):
    """A run as `parse` prints it."""
    cause = cause_of(run)
    return {
        "format": run.format,
        "steps": records(run.rows()),
        "events": records(run.events()),
        "config": run.config,
        "cause": cause and vars(cause),
    }


def store_logs(store: Store, *paths, formats=(), only=None, **options):
    """Ingest, and return the first run."""
    outcome = ingest(list(map(str, paths)), store, FormatChoice.load(only, formats), processes=1, **options)
    assert not outcome.errors
    return store.run(outcome.runs[0])


def start_process(*command, warm="auto", **options):
    """As Popen. A command of ours is a fork unless it wraps a job, `warm` is None, or the test has set up its start."""
    command = list(map(str, command))
    if warm == "auto":
        is_ours, name = command[: len(TRAINHUB)] == TRAINHUB, "".join(command[len(TRAINHUB) :][:1])
        warm = {"run": None, "serve": "dashboard"}.get(name, "commands") if is_ours else None
        if warm and name in ("serve", "watch"):
            # A fork starts so fast that a log written just before it would count as written while it watched.
            time.sleep(0.06)
    return fork_servers.start(command, warm, **options)


def cli(*arguments, code=0, input=None, **options):
    """Runs a command to its end."""
    pipes = dict.fromkeys(["stdout", "stderr"] + ["stdin"] * (input is not None), subprocess.PIPE)
    with start_process(*TRAINHUB, *arguments, **pipes, **{"text": True} | options) as process:
        try:
            output, errors = process.communicate(input, timeout=120)
        finally:
            process.kill()
    assert process.returncode == code, errors
    return subprocess.CompletedProcess(process.args, code, output, errors)


def refusal(*arguments, **options):
    """The one sentence that a command fails with."""
    said = cli(*arguments, code=1, **options).stderr.strip()
    assert "\n" not in said and "Traceback" not in said, said
    return said


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def has_step(store, name, step):
    return name in store and store.run(name).last_step == step


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url, **headers):
    """Status and body; (0, "") while nothing listens."""
    try:
        with DIRECT.open(urllib.request.Request(url, headers=headers), timeout=30) as response:
            return response.status, response.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def get_json(url, **headers):
    status, body = get(url, **headers)
    return json.loads(body) if status == 200 else None


def plugin(site, name, source):
    """Put a module with a class `Plugin` where Python finds it as an installed package. Returns the environment."""
    write(site / f"{name}.py", textwrap.dedent(source))
    write(site / f"{name}-1.dist-info" / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    write(site / f"{name}-1.dist-info" / "entry_points.txt", f"[trainhub.parsers]\n{name} = {name}:Plugin\n")
    return os.environ | {"PYTHONPATH": str(site)}


def parsed(*arguments, **options):
    return json.loads(cli("parse", *arguments, **options).stdout)


def follow(log, store):
    return Follower(discover([str(log)]).jobs[0], FormatChoice(), store, live=True)


def catch_up(live):
    live.poll()
    live.commit()


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
