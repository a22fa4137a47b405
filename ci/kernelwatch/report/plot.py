"""Each ratio with its interval, as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.report.lines import lines_of
from kernelwatch.report.svg import LETTER, Panel, label_columns, sheet
from kernelwatch.report.text import change, printable
from kernelwatch.results.verdict import Row, Verdict

_MOST_ROWS, _MOST_OF_A_FOLD = 50, 5
_SHORTEST_LABEL, _LONGEST_LABEL = 20, 56
_ROW, _AXIS, _FIGURES, _GAP = 22, 560, 64, 10
"""In pixels: a row's height, the widths of the axis and of the figures beside it, and the space after a label."""
# The axis is about linear this far, and logarithmic beyond, so that 2% can be read beside 200%.
_LINEAR = math.log(1.05)
_TICKS = (0.1, 0.5, 0.8, 0.95, 0.97, 1, 1.03, 1.1, 1.3, 2, 10)
_COLOURS = {"slower": "bad", "faster": "good", "inconclusive": "open"}


@dataclass(frozen=True)
class _Axis:
    start: float
    """In pixels. The other two are the logarithms of the ratios at its ends."""
    low: float
    high: float

    def x(self, logarithm: float) -> float:
        """A boundless interval ends at the edge."""
        low, high, at = (math.asinh(one / _LINEAR) for one in (self.low, self.high, logarithm))
        return self.start + _AXIS * min(max((at - low) / (high - low), 0), 1)


def interval_plot(verdict: Verdict) -> str:
    """Empty if no row has an interval. A sweep has a heat map, so only its worst rows are here."""
    flagged, quiet = lines_of(verdict)
    rows = [row for line in flagged for row in line.rows[:_MOST_OF_A_FOLD]]
    rows += [line.row for line in quiet if not line.members]
    shown = list(filter(_has_interval, rows))[:_MOST_ROWS]
    if not shown:
        return ""
    # The estimates set the range, so that a wide interval does not squeeze the others.
    marks = [_logs(row)[1] for row in shown] + [_threshold(row) for row in shown]
    start = LETTER * max(_SHORTEST_LABEL, *(len(_label(row.benchmark)) for row in shown)) + _GAP
    axis = _Axis(start, min(-_LINEAR, 1.5 * min(marks)), max(_LINEAR * 1.2, 1.5 * max(marks)))
    panel = Panel(start + _AXIS + _FIGURES, _ROW * (len(shown) + 2))
    _draw_grid(panel, axis, bottom=_ROW * len(shown))
    for place, row in enumerate(shown):
        _draw_row(panel, axis, row, _ROW * (place + 0.5))
    caption = _caption(shown, left_out=sum(map(_has_interval, verdict.rows)) - len(shown))
    panel.text(panel.width / 2, panel.height - _ROW / 2, caption)
    return sheet([[panel]])


def _has_interval(row: Row) -> bool:
    return row.high is not None and not row.is_memory


def _logs(row: Row) -> list[float]:
    """The logarithms of the interval's ends, with the estimate between them."""
    return sorted(math.log(ratio or 1) for ratio in (row.low, row.ratio, row.high))


def _threshold(row: Row) -> float:
    """Where the slowdown to catch lies: for a rate, below zero."""
    return math.log1p(row.slowdown) * (-1 if row.higher_is_better else 1)


def _draw_grid(panel: Panel, axis: _Axis, bottom: float) -> None:
    ticks = {tick: axis.x(math.log(tick)) for tick in _TICKS if axis.low <= math.log(tick) <= axis.high}
    for tick, x in ticks.items():
        panel.add("line", stroke="muted" if tick == 1 else "rule", x1=x, x2=x, y1=0, y2=bottom)
    labels = [f"{tick - 1:+.0%}" if tick != 1 else "0" for tick in ticks]
    label_columns(panel, list(ticks.values()), labels, bottom + _ROW / 2, gap=0)


def _draw_row(panel: Panel, axis: _Axis, row: Row, y: float) -> None:
    colour, limit = _COLOURS.get(row.verdict, "muted"), axis.x(_threshold(row))
    low, x, high = map(axis.x, _logs(row))
    panel.text(axis.start - _GAP, y, _label(row.benchmark), "ink", "end")
    panel.add("line", stroke="bad", x1=limit, x2=limit, y1=y - _ROW / 2, y2=y + _ROW / 2, stroke_dasharray="1 2")
    panel.add("line", stroke=colour, x1=low, x2=high, y1=y, y2=y, stroke_width=2.5)
    # Each verdict has a shape as well as a colour.
    if row.verdict in ("slower", "faster"):
        tip = math.copysign(5, _logs(row)[1])
        panel.add("path", colour, d=f"M{x + tip:.1f} {y}l{-1.8 * tip} -5v10z")
    elif row.verdict == "inconclusive":
        panel.add("path", colour, d=f"M{x:.1f} {y - 5}l5 5l-5 5l-5 -5z")
    else:
        panel.add("circle", colour, cx=x, cy=y, r=3.5)
    panel.text(panel.width, y, change(row.ratio), colour, "end")


def _caption(rows: Sequence[Row], left_out: int) -> str:
    more = f" {left_out} more are in the table." if left_out else ""
    rates = {row.higher_is_better for row in rows}
    worse = "right is worse"
    if True in rates:
        worse = "right is worse, but left for a rate" if False in rates else "left is worse"
    return f"Head against base: {worse}. The dotted line is the slowdown to catch.{more}"


def _label(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
