"""Opens profile pages in Chromium, and uses them as a reader would.

Its arguments are a text that the statements hold, and then the pages: a plan, and profiles.
"""

import itertools
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

BOXES = "cards => cards.map(it => it.getBoundingClientRect().toJSON())"


def check_layout(page: Page) -> None:
    boxes = page.locator(".card > foreignObject").evaluate_all(BOXES)
    for a, b in itertools.combinations(boxes, 2):
        across = a["left"] < b["right"] and b["left"] < a["right"]
        assert not (across and a["top"] < b["bottom"] and b["top"] < a["bottom"]), (a, b)
    expect(page.locator("svg path")).to_have_count(len(boxes) - 1)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def check_clicks(page: Page, text: str) -> None:
    shown = page.locator("article:visible")
    expect(shown).to_have_count(0)
    card = page.locator(".card", has_text="Filter").last
    card.scroll_into_view_if_needed()
    card.hover()
    scrolled = page.evaluate("scrollY")
    page.mouse.down()
    page.mouse.up()
    expect(shown).to_have_count(1)
    expect(shown).to_contain_text(text.replace("'", "''"))
    expect(shown).to_contain_text("Estimated rows")
    expect(card.locator("div")).to_have_css("outline-width", "3px")
    assert page.evaluate("scrollY") == scrolled
    shown.get_by_label("Close").click()
    expect(page.locator(".overview")).to_be_visible()


def check_profile(page: Page) -> None:
    widths = {float(it.get_attribute("stroke-width") or 0) for it in page.locator("svg path").all()}
    assert max(widths) > 5 * min(widths)
    fills = "cards => new Set(cards.map(it => getComputedStyle(it).backgroundColor)).size"
    assert page.locator(".card div").evaluate_all(fills) > 1
    for link in (page.locator(".slow").first, page.locator(".lanes a").first):
        target = link.get_attribute("href") or ""
        link.click()
        expect(page.locator(target).locator("div")).to_be_in_viewport()
        expect(page.locator(target.replace("at", "node"))).to_contain_text("Actual rows")


def main() -> None:
    text, *files = sys.argv[1:]
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        requests: list[str] = []
        complaints: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        addresses = [Path(file).as_uri() for file in files]
        for index, address in enumerate(addresses):
            page.goto(address)
            expect(page.locator("script, img, [onclick]")).to_have_count(0)
            expect(page.locator(".card", has_text="ReadTable").last).to_contain_text(text)
            check_layout(page)
            check_clicks(page, text)
            if index > 0:
                check_profile(page)
            if page.locator(".large").count():
                page.get_by_label("show all at once").check()
                assert page.locator(".tree").evaluate("it => it.scrollHeight <= it.clientHeight")
            print(page.locator(".card").count(), page.locator(".card .gpu").count())
        assert requests == addresses and not complaints, (requests, complaints)


main()
