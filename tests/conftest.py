import contextlib
import gc
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock
from urllib.parse import urlencode

import fork_servers
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from support import TRAINHUB, free_port, get_json, read, start_process, write

from hub.store.folder import Store

gc.set_threshold(50_000)  # as the command line does


def pytest_configure(config):
    """A property test's examples depend on that test alone, or on `--hypothesis-seed`."""
    is_fixed = config.getoption("--hypothesis-seed") is None
    settings.register_profile(
        "seeded", derandomize=is_fixed, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")
    # Hypothesis also draws the literals of whichever of our modules are imported, and has no setting against that.
    mock.patch.object(providers, "_get_local_constants", providers.Constants).start()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests also wait: for polls, for timeouts and for the disk."""
    return os.cpu_count() + 1


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker is left alone with it at the end."""
    items.sort(key=lambda item: "test_tail_model.py::TestSidecar" not in item.nodeid)


def pytest_collection_finish():
    gc.freeze()  # no collection need search the modules and the tests' parameters again


@pytest.fixture(scope="session", autouse=True)
def session_environment():
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    with fork_servers.running():
        yield


@pytest.fixture
def own_environment():
    """A command that is run in this process sets variables, after which no later test would get a fork."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def own_folder(own_environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TRAINHUB_") and name != "TRAINHUB_TRAINING_PYTHON"]:
        monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / ".trainhub")


@pytest.fixture
def parse(tmp_path):
    return lambda text, name="train.log": read(write(tmp_path / name, text))


@pytest.fixture
def spawn():
    """Starts a process that ends with the test."""
    started = []

    def start(*command, **options):
        started.append(start_process(*command, **options))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def serve(spawn):
    """Starts `trainhub serve` and returns its URL, with no slash at the end. `serve.process` is the latest one."""

    def start(*arguments, command=TRAINHUB):
        start.process = spawn(*command, "serve", "--port", 0, *arguments, stdout=subprocess.PIPE, text=True)
        return start.process.stdout.readline().split()[-1].rstrip("/")

    return start


@pytest.fixture
def tensorboard(spawn):
    """Starts a real TensorBoard, and returns a function that gives a tag's (time, step, value) points."""

    def start(folder, *flags):
        port = free_port()
        options = [f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}", "--reload_interval=1"]
        spawn(
            sys.executable,
            "-m",
            "tensorboard.main",
            *options,
            "--samples_per_plugin=scalars=100000",
            *flags,
            stderr=subprocess.DEVNULL,
        )
        route = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?"
        return lambda run, tag="train/loss": get_json(route + urlencode({"run": run, "tag": tag})) or []

    return start


def program(*names):
    """A program that a test needs. CI must have it; elsewhere the test is skipped."""
    found = next(filter(None, (shutil.which(name) or shutil.which(name, path="/usr/sbin") for name in names)), None)
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{names[0]} is not on PATH")
    return found


@pytest.fixture
def nginx(spawn, tmp_path):
    """Starts one with these `server` blocks."""
    path, kinds = program("nginx"), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")

    def start(servers):
        places = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
        alone = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        settings = write(tmp_path / "nginx.conf", f"{alone} http {{ access_log off; {places} {servers} }}")
        spawn(path, "-e", "stderr", "-c", settings)

    return start


@pytest.fixture
def python39():
    """With no package in reach, not even ours."""
    given = os.environ.get("PYTHON39", "python3.9")
    found = shutil.which(given)
    is_there = found and subprocess.run([found, "-V"], capture_output=True).stdout.startswith(b"Python 3.9.")
    return [program(given if is_there else "Python 3.9 ($PYTHON39)"), "-I", "-S"]


@pytest.fixture
def openssl():
    return program("openssl")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]
    # Playwright's own way to block requests turns the cache off, and each page would compile Plotly anew.
    closed = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # Each window would draw the address bar's pop-ups. This replaces Playwright's list, so two of those are repeated.
    lean = ["--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PaintHolding,DestroyProfileOnBrowserClose"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet + closed + lean)


@pytest.fixture
def work(tmp_path):
    """A folder for a job's files, apart from the store."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"
