"""Helpers of the browser tests."""

import contextlib
import json
import threading
from urllib.parse import parse_qs, urlsplit

from support import append, step_line

LOSS = "document.querySelector('.js-plotly-plot')"
HOSTILE = "<img src=x onerror=alert(1)> & <a href='http://example.invalid'>x</a></script>"


def wait_for(page, expression, shown_if_not="''"):
    """Its value, once that is true."""
    ready = f"() => {{ try {{ return {expression} }} catch {{ return false }} }}"
    for _ in range(400):
        if value := page.evaluate(ready):
            return value
        page.wait_for_timeout(50)
    raise AssertionError(f"Never true: {expression} {page.evaluate(shown_if_not)}")


def place_of(page, x, y):
    """Where a point of the loss chart is on the screen."""
    page.locator(".js-plotly-plot").first.scroll_into_view_if_needed()
    return page.evaluate(
        f"""(() => {{ const chart = {LOSS}, box = chart.getBoundingClientRect(), {{ xaxis, yaxis }} = chart._fullLayout;
        return [box.x + xaxis._offset + xaxis.d2p({x}), box.y + yaxis._offset + yaxis.d2p({y})] }})()"""
    )


def query(page):
    return parse_qs(urlsplit(page.url).query)


def card(page, chart):
    """Scrolled into sight, which is what has it drawn."""
    found = page.locator(f".chart[data-chart='{chart}']").first
    found.scroll_into_view_if_needed()
    return found


def drawn(page, chart, expression):
    """Waits until an expression about a chart's `data` and `axes` is true, and returns it."""
    card(page, chart)
    plot = f"document.querySelector(\".chart[data-chart='{chart}'] .plot\")"
    return wait_for(page, f"(({{ data, _fullLayout: axes }}) => {expression})({plot})")


def choose(page, picker, option):
    page.locator(f"[data-picker={picker}]").click()
    page.keyboard.insert_text(option)
    page.get_by_role("option", name=option, exact=True).click()
    page.keyboard.press("Escape")


def listed(page, names):
    """Waits until the list shows these, from the top. The grid does not keep its elements in that order."""
    rows = "[...document.querySelectorAll('.ag-row :is(.run-name a, .group button)')]"
    in_order = "sort((a, b) => a.closest('.ag-row').getAttribute('row-index') - b.closest('.ag-row').getAttribute('row-index'))"
    shown = f"{rows}.{in_order}.map(name => name.textContent)"
    wait_for(page, f"JSON.stringify({shown}) == JSON.stringify({json.dumps(names)})", shown)


def slow_down(page, seconds):
    """Every request from now on."""
    conditions = {"offline": False, "latency": 1000 * seconds, "downloadThroughput": -1, "uploadThroughput": -1}
    page.devtools.send("Network.enable")
    page.devtools.send("Network.emulateNetworkConditions", conditions)


@contextlib.contextmanager
def growing(log, first):
    """Five steps a second. Gives the steps written so far."""
    done, written = threading.Event(), [first - 1]

    def write_steps():
        while not done.wait(0.2):
            append(log, step_line(written[-1] + 1, clock=False))
            written.append(written[-1] + 1)

    (writer := threading.Thread(target=write_steps)).start()
    try:
        yield written
    finally:
        done.set()
        writer.join()
