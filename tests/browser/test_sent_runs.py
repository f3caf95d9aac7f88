"""A run that was sent: its log outlives its node, and a silent sender shows as that."""

import os
import time

from browsing import listed
from playwright.sync_api import expect
from sending import TOKEN
from support import TRAINHUB, header, steps, write


def test_a_sender_that_is_killed_shows_as_silent_and_its_log_can_still_be_read(page, site, spawn, store, work):
    os.environ["TRAINHUB_WRITE_TOKEN"] = TOKEN
    url, log = site(), write(work / "train.log", header() + steps(1, 30, clock=False))
    sender = spawn(*TRAINHUB, "send", log, "--to", url, "--origin", "pod-7")
    page.goto(url)
    listed(page, ["pod-7/train"])
    page.get_by_role("link", name="pod-7/train").click()
    expect(page.locator(".title .pill")).to_have_text("running")
    sender.kill(), sender.wait(), log.unlink()
    os.utime(next(store.path.glob("sent/pod-7/senders/*")), (time.time() - 21,) * 2)
    expect(page.locator(".title .pill")).to_have_text("sender silent")
    expect(page.locator("#run-head .note")).to_contain_text("The sender on pod-7 has been silent since")
    page.get_by_role("button", name="Log", exact=True).click()
    expect(page.locator("#log-view")).to_contain_text("iteration       30/")
    page.goto(url)
    pill = page.locator(".ag-row .pill")
    expect(pill).to_have_text("sender silent")
    assert pill.evaluate(
        "pill => pill.getBoundingClientRect().right <= pill.closest('.ag-cell').getBoundingClientRect().right"
    )
