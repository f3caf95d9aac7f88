"""Helpers of the browser tests."""

from urllib.parse import parse_qs, urlsplit

LOSS = "document.querySelector('.js-plotly-plot')"
HOSTILE = "<img src=x onerror=alert(1)> & <a href='http://example.invalid'>x</a></script>"


def wait_for(page, expression):
    """Its value, once that is true."""
    ready = f"() => {{ try {{ return {expression} }} catch {{ return false }} }}"
    for _ in range(400):
        if value := page.evaluate(ready):
            return value
        page.wait_for_timeout(50)
    raise AssertionError(f"Never true: {expression}")


def place_of(page, x, y):
    """Where a point of the loss chart is on the screen."""
    page.locator(".js-plotly-plot").first.scroll_into_view_if_needed()
    return page.evaluate(
        f"""(() => {{ const chart = {LOSS}, box = chart.getBoundingClientRect(), {{ xaxis, yaxis }} = chart._fullLayout;
        return [box.x + xaxis._offset + xaxis.d2p({x}), box.y + yaxis._offset + yaxis.d2p({y})] }})()"""
    )


def query(page):
    return parse_qs(urlsplit(page.url).query)
