"""Any console error, dialog or request to another host fails a test that asks for `page`."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support import free_port, header, steps, write

expect.set_options(timeout=20_000)


_SCREEN = {"width": 1280, "height": 900}


@pytest.fixture(scope="session")
def tab(browser):
    """One for all tests, and their servers on one port, so that Plotly and the grid are fetched and compiled once."""
    page = browser.new_context(viewport=_SCREEN, timezone_id="Asia/Shanghai").new_page()
    page.port, page.faults = free_port(), []

    def check(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            page.faults.append(request.url)

    page.on("request", check)
    page.on("console", lambda message: page.faults.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
    return page


@pytest.fixture
def site(serve, tab):
    """As `serve`, for a test's one server."""
    return lambda *arguments: serve(*arguments, "--port", tab.port)


@pytest.fixture
def page(tab, site):
    """Asks for `site` so that it leaves before the server does. What is set through `devtools` ends with the test."""
    tab.expected, tab.faults, tab.devtools = [], [], tab.context.new_cdp_session(tab)
    yield tab
    faults = [fault for fault in tab.faults if not any(words in fault for words in tab.expected)]
    tab.goto("about:blank")
    origin = {"origin": f"http://127.0.0.1:{tab.port}", "storageTypes": "local_storage"}
    tab.devtools.send("Storage.clearDataForOrigin", origin)
    tab.devtools.detach()
    tab.context.clear_cookies()
    tab.context.set_offline(False)
    tab.set_viewport_size(_SCREEN)
    assert faults == []


@pytest.fixture
def log(tmp_path):
    return write(tmp_path / "logs" / "train.log", header() + steps(1, 100))
