"""Drives a browser, and records console errors, dialogs and requests that leave the site as `faults`."""

import csv
import math
from urllib.parse import parse_qsl, urlencode

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


def shown_span(page):
    """The indexes of the first and last commit inside the chart's frame."""
    left, right = page.evaluate("document.querySelector('.plot').layout.xaxis.range")
    return max(0, math.ceil(left + 0.5)), math.floor(right - 0.5)


class Visitor:
    def __init__(self, browser, home, **options):
        self.home, self.faults = home, []
        self.context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options)
        self.context.set_default_timeout(15_000)
        self.context.route("**/*", self._let_through_or_note)
        self.page = self.context.new_page()
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        self.page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        self.page.on("dialog", lambda dialog: (self.faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))

    def _let_through_or_note(self, route):
        if route.request.url.startswith(self.home):
            route.continue_()
        else:
            self.faults.append(f"outside request: {route.request.url}")
            route.abort()

    def open(self, view="", **query):
        """As from a link that somebody sent: nothing is left of the page before."""
        self.page.goto("about:blank")
        self.page.goto(f"{self.home}index.html#/{view}?{urlencode(query)}")
        return self.settled()

    def go(self, view="", **query):
        """As from a link on the page."""
        follow = "to => new Promise(done => { addEventListener('hashchange', () => done()); location.hash = to })"
        self.page.evaluate(follow, f"#/{view}?{urlencode(query)}")
        return self.settled()

    def follow(self, link):
        """Clicks a link that leads to another address."""
        self.page.evaluate("window.moved = new Promise(done => addEventListener('hashchange', () => done())); 0")
        link.click()
        self.page.evaluate("moved")
        return self.settled()

    def drag_zoom(self, start, end):
        """Both are shares of the chart's width."""
        area = self.page.locator(".nsewdrag").first
        area.scroll_into_view_if_needed()
        box, mouse = area.bounding_box(), self.page.mouse
        mouse.move(box["x"] + start * box["width"], box["y"] + 50)
        mouse.down()
        mouse.move(box["x"] + end * box["width"], box["y"] + 50, steps=4)
        mouse.up()

    def reload(self):
        self.page.reload()
        return self.settled()

    def settled(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        return self.page

    @property
    def query(self):
        return dict(parse_qsl(self.page.evaluate("location.hash").partition("?")[2]))

    def rows(self, table):
        return self.page.get_by_role("table", name=table).locator("tbody tr")

    def download_csv(self):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="CSV").first.click()
        with open(download.value.path(), newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))
