"""The Fleet page in a real browser."""

from browsing import HOSTILE, query
from playwright.sync_api import expect
from support import steps, write
from test_fleet import DONE, NODE, crash, job


def test_the_page_keeps_its_period_in_the_link_and_shows_a_new_failure(page, site, work):
    job(work, 1, 0, 1, 50, NODE)
    job(work, 2, 95, 41, 60, DONE)
    for name in ("a", "b"):
        crash(work / name, name, "n1", f"ValueError: {HOSTILE}")
    page.goto(site(work) + "/fleet")
    expect(page.get_by_role("banner").get_by_role("link", name="Fleet")).to_have_attribute("href", "/fleet")
    expect(page.get_by_text(HOSTILE)).to_be_visible()
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("getSelection().toString()") == "--exclude=n7"
    write(work / "c.log", steps(1, 3, loss=9) + "srun: error: Node failure on n8\n")
    expect(page.locator("#exclude")).to_have_text("--exclude=n7,n8")
    page.get_by_label("Until").fill("2020-01-01")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing ran in this period")).to_be_visible()
    assert query(page) == {"until": ["2020-01-01"]}
