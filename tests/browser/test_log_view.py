"""The log view, as a user drives it."""

from browsing import HOSTILE, query, wait_for
from playwright.sync_api import expect
from support import append, steps, store_logs, write

NUMBERS = "[...document.querySelectorAll('#log-view .lv-number')].map(number => +number.dataset.number)"


def test_scrolling_searching_and_a_link_to_a_line(page, site, store, log):
    append(log, "".join(f"note {number}\n" for number in range(106, 5001)) + f"模型 {HOSTILE}\nValueError: bad\n")
    store_logs(store, log)
    page.goto(f"{site()}/fleet?line=2000...train")
    view, cited = page.locator("#log-view"), page.locator("#log-view .cited")
    expect(cited).to_have_text("note 2000")
    expect(cited).to_be_in_viewport()
    scroll = "document.querySelector('.lv-scroller').scrollBy(0, {})"
    for distance, is_far in ((9999, "at(-1) > 3000"), (-9999, "at(0) < 1700")):
        wait_for(page, f"{scroll.format(distance)} || {NUMBERS}.{is_far}")
        numbers = page.evaluate(NUMBERS)
        assert len(numbers) <= 900 and numbers == list(range(numbers[0], numbers[-1] + 1))
    page.keyboard.press("/")
    page.keyboard.insert_text("模型 <IMG")
    page.keyboard.press("Enter")
    expect(cited).to_have_text(f"模型 {HOSTILE}")
    expect(cited.locator("mark")).to_have_text("模型 <img")
    view.get_by_label("Next error").click()
    expect(view.locator(".cited.lv-error")).to_have_text("ValueError: bad")
    view.get_by_label("Line 4999").click()
    page.reload()
    expect(cited).to_have_text("note 4999")
    expect(page.locator("h1")).to_be_visible()
    page.keyboard.press("Escape")
    expect(view).to_be_hidden()
    assert "line" not in query(page)


def test_following_a_live_log_and_switching_files_on_a_phone(page, site, store, tmp_path):
    log = write(tmp_path / "job.out", steps(1, 100, clock=False) + "half a li")
    store_logs(store, log, write(tmp_path / "job.err", "a warning\n"), run="job")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site()}/fleet")
    page.evaluate(
        """document.body.insertAdjacentHTML("afterbegin", '<button data-run="job" data-place="">Log</button>')"""
    )
    page.get_by_role("button", name="Log", exact=True).click()
    view, last = page.locator("#log-view"), page.locator("#log-view .lv-row").last
    expect(view.get_by_role("button", pressed=True)).to_have_text(["Wrap", "Follow"])
    append(log, "ne\nand another\n")
    expect(view.locator(".lv-row", has_text="half a")).to_have_text("half a line")
    expect(last).to_have_text("and another")
    expect(last).to_be_in_viewport()
    page.keyboard.press("PageUp")
    expect(view.get_by_role("button", pressed=True)).to_have_text(["Wrap"])
    view.get_by_label("File", exact=True).select_option(label="job.err")
    expect(view.locator(".lv-row")).to_have_text(["a warning"])
