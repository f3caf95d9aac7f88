"""Pages on a slow line, and with a server that is paused or gone."""

import os
import signal

from browsing import LOSS, growing, slow_down, wait_for
from playwright.sync_api import expect
from support import append, step_line

BANNER = "getComputedStyle(document.body, '::before').content"


def test_with_slow_replies_a_new_page_fills_and_a_live_one_keeps_up(page, site, log):
    url = site(log)
    with growing(log, 101) as written:
        slow_down(page, 1.2)
        page.goto(f"{url}/run?run=train", wait_until="commit")
        wait_for(page, f"{LOSS}.data[0].x.length >= 100")
        wait_for(page, f"{LOSS}.data[0].x.at(-1) > {written[-1]}")
    assert page.evaluate(BANNER) == "none"


def test_a_page_says_when_its_server_is_paused_or_gone_and_then_catches_up(page, serve, site, log):
    page.expected += ["ERR_INTERNET_DISCONNECTED"]
    page.goto(site(log) + "/run?run=train")
    append(log, step_line(101))
    expect(page.locator(".pill")).to_have_text("running")
    os.kill(serve.process.pid, signal.SIGSTOP)
    wait_for(page, f"{BANNER}.includes('may be out of date')")
    assert page.evaluate("getComputedStyle(document.querySelector('.pill'), '::after').content") == '"?"'
    os.kill(serve.process.pid, signal.SIGCONT)
    wait_for(page, f"{BANNER} == 'none' && {LOSS}.data[0].x.length == 101")

    page.context.set_offline(True)
    page.get_by_text("Tokens", exact=True).click()
    wait_for(page, f"{BANNER}.includes('No connection')")
    page.context.set_offline(False)
    assert wait_for(page, f"{BANNER} == 'none' && {LOSS}.data[0].x.at(-1) == 101 * 16 * 2048")
