"""`report.html` in Chromium."""

import re
from dataclasses import replace

import pytest

from kernelwatch.report.files import write_reports
from kernelwatch.results.context import ComparedSide, Context
from kernelwatch.results.verdict import Row, SuiteMean, Verdict
from tests.dashboard.conftest import browser  # noqa: F401

RATE = Row("io.track_copy", "slower", 0.9, 0.895, 0.905, 2500, 2250, 16, True, unit="GB/s", higher_is_better=True)
LONG = "attention.track_flash_attention_with_a_sliding_window(batch=32, heads=16, 'bfloat16', 'solder')"
ROWS = [
    Row(LONG, "slower", 1.19, 1.18, 1.2, 28e-6, 33.3e-6, 16, True, roofline=0.42, cause="loads 1 → 8", diff="+" * 200),
    RATE,
    replace(RATE, benchmark="io.track_fill", verdict="faster", ratio=1.2, low=1.19, high=1.21, head=3000, blocks=False),
    Row("attention.time_setup", "unchanged", 1.001, 0.99, 1.01, 1e-3, 1e-3, 8),
]
SUITES = [SuiteMean("attention", 2, 1.091, 1.08, 1.1, True), SuiteMean("io", 2, 0.962, 0.95, 0.97, True)]
CONTEXT = Context(ComparedSide("main", "a" * 40), command=["kernelwatch", "gate", "a" * 12])
# For each piece of text that is drawn: the text, and its left and right edge.
TEXTS = """selector => [...document.querySelectorAll(selector)].filter(one => one.checkVisibility()).map(one => {
    const range = document.createRange();
    range.selectNodeContents(one);
    const box = range.getBoundingClientRect();
    return [one.textContent, box.left, box.right];
})"""


@pytest.fixture
def open_report(browser, tmp_path):  # noqa: F811
    with browser.new_page() as page:

        def visit(verdict, width):
            page.set_viewport_size({"width": width, "height": 844})
            page.goto(write_reports(verdict, tmp_path).as_uri())
            return page

        yield visit


@pytest.mark.parametrize("width", [320, 390, 700, 961, 1280])
def test_every_number_is_in_view(open_report, width):
    page = open_report(Verdict(ROWS, 4, SUITES, [], CONTEXT), width)
    texts = page.evaluate(TEXTS, "td, h1, h2, svg text")
    numbers = {"+19.0%", "+18.0% to +20.0%", "28.0 µs", "42%", "-10.0%", "2250 GB/s", "+0.1%", "+9.1%", "+4.0%"}
    assert numbers <= {text for text, _, _ in texts}
    assert [text for text, left, right in texts if left < 0 or right > width] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_on_a_phone_each_number_has_its_title(open_report):
    cell = open_report(Verdict([RATE], 1), 390).locator("td", has_text="2250 GB/s")
    assert cell.evaluate("cell => getComputedStyle(cell, '::before').content") == '"head"'


def test_a_rate_has_one_number_and_is_drawn_where_the_axis_says(open_report):
    page = open_report(Verdict([RATE], 1, context=CONTEXT), 1280)
    shown = re.findall(r"[-+]\d+\.\d%", page.locator("main").inner_text())
    assert sorted(shown) == ["-10.0%"] * 3 + ["-10.5%", "-9.5%"]
    ticks = {text: (left + right) / 2 for text, left, right in page.evaluate(TEXTS, "svg text")}
    assert page.locator("svg path").last.bounding_box()["x"] < ticks["-5%"] < ticks["0"]
