"""The panels of a report's charts. matplotlib takes most of a second to import, and a tenth to draw each."""

from collections.abc import Sequence
from xml.etree import ElementTree

from kernelwatch.report.text import clipped, printable

# By the names of the page's own colours, which take their place where a picture is inlined.
COLOURS = {
    "paper": "#fffffe",
    "ink": "#1f2328",
    "muted": "#656d76",
    "rule": "#d8dee4",
    "bad": "#cf222e",
    "open": "#9a6700",
    "good": "#1a7f37",
    "line0": "#4148d8",
    "line1": "#c96a00",
    "line2": "#00897b",
    "line3": "#b63f9a",
    "line4": "#1686cf",
    "line5": "#6c8300",
}
LETTER = 6.6
"""The pixels that a character may take."""
LONGEST_LABEL = 24
_SHEET_WIDTH, _GAP = 1080, 12


class Panel:
    """Lengths are in pixels, from the top left."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = round(width), round(height)
        size = {"width": str(self.width), "height": str(self.height), "viewBox": f"0 0 {self.width} {self.height}"}
        self.root = ElementTree.Element("svg", size | {"font-family": "system-ui, sans-serif", "font-size": "11"})

    def add(self, tag: str, fill: str = "", stroke: str = "", hint: str = "", **given: object) -> ElementTree.Element:
        """`fill` and `stroke` name colours, and `hint` shows under the pointer."""
        attributes = {
            name.replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
            for name, value in given.items()
        }
        style = f"fill: {_paint(fill)}; stroke: {_paint(stroke)}" if stroke else f"fill: {_paint(fill)}"
        element = ElementTree.SubElement(self.root, tag, attributes, style=style)
        if hint:
            ElementTree.SubElement(element, "title").text = printable(clipped(hint, 300))
        return element

    def text(self, x: float, y: float, text: str, colour: str = "muted", anchor: str = "middle", **given: str) -> None:
        """`y` is the middle of the line."""
        self.add("text", colour, x=x, y=y + 4, text_anchor=anchor, **given).text = printable(text)

    def heading(self, text: str) -> None:
        self.text(0, 8, fitted(text, self.width), "ink", "start")

    def markup(self) -> str:
        return ElementTree.tostring(self.root, "unicode")


def fitted(text: str, width: float) -> str:
    return clipped(printable(text[:200]), max(2, round(width / LETTER - 0.4)))


def label_columns(panel: Panel, places: Sequence[float], labels: Sequence[str], y: float, gap: float = 3) -> None:
    """Labels that would come within `gap` of the one before are left out."""
    free_from = 0.0
    for x, label in zip(places, labels, strict=True):
        text = fitted(label, LONGEST_LABEL * LETTER)
        half = len(text) * LETTER / 2
        middle = min(max(x, half), panel.width - half)
        if middle - half >= free_from:
            panel.text(middle, y, text)
            free_from = middle + half + gap


def sheet(rows: Sequence[Sequence[Panel]]) -> str:
    """One file for panels, which wrap as they do on the page."""
    placed, bottom = [], 0
    for row in rows:
        x, y = _GAP, bottom + _GAP
        for panel in row:
            if x > _GAP and x + panel.width > _SHEET_WIDTH:
                x, y = _GAP, bottom + _GAP
            placed.append((x, y, panel))
            x, bottom = x + panel.width + _GAP, max(bottom, y + panel.height)
    whole = Panel(max(x + panel.width for x, _, panel in placed) + _GAP, bottom + _GAP)
    whole.root.set("xmlns", "http://www.w3.org/2000/svg")
    whole.add("rect", "paper", width="100%", height="100%")
    for x, y, panel in placed:
        ElementTree.SubElement(whole.root, "g", transform=f"translate({x} {y})").append(panel.root)
    return whole.markup()


def _paint(colour: str) -> str:
    return f"var(--{colour}, {COLOURS[colour]})" if colour else "none"
