"""Any console error, dialog or request to another host fails a test that asks for `page`."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support import free_port, header, steps, write

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def context(browser):
    """One for all tests, and their servers on one port, so that Plotly and the grid are fetched and compiled once."""
    shared = browser.new_context(viewport={"width": 1280, "height": 1000}, timezone_id="Asia/Shanghai")
    shared.add_init_script(
        "if (location.protocol == 'http:' && !sessionStorage.begun) { localStorage.clear(); sessionStorage.begun = 1 }"
    )
    shared.port = free_port()
    return shared


@pytest.fixture
def site(serve, context):
    """As `serve`, for a test's one server."""
    return lambda *arguments: serve(*arguments, "--port", context.port)


@pytest.fixture
def page(context, site):
    """Asks for `site` so that it closes before the server does."""
    page, faults = context.new_page(), []
    page.expected = []

    def check(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(request.url)

    page.on("request", check)
    page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    yield page
    page.close()
    context.clear_cookies()
    context.set_offline(False)
    assert [fault for fault in faults if not any(words in fault for words in page.expected)] == []


@pytest.fixture
def log(tmp_path):
    return write(tmp_path / "logs" / "train.log", header() + steps(1, 100))
