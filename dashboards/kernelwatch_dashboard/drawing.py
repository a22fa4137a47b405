"""Figures to paste elsewhere, drawn by matplotlib."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kernelwatch.report.text import change, printable, quantity
from kernelwatch_dashboard.figures import HistoryFigure, RooflineFigure

# The page's light theme.
_INK, _MUTED, _RULE, _WARN = "#14171f", "#5d6678", "#e3e6ec", "#8f5a00"
_TONES = {"slower": "#c4262e", "faster": "#11753f"}
_COLOURS = ["#4148d8", "#c96a00", "#00897b", "#b63f9a", "#1686cf", "#6c8300", "#8a5a44", "#5d6678"]
_MARKERS = "osD^vPX*"
_TICKS, _LABELS_ACROSS, _MOST_MARKERS = 6, 12, 60
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": _INK,
    "svg.hashsalt": "kernelwatch",
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _MUTED,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": _RULE,
    "legend.frameon": False,
    **{f"{axis}tick.{part}": value for axis in "xy" for part, value in (("color", _RULE), ("labelcolor", _MUTED))},
}
# Without a date, the same results give the same bytes.
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def render(content: HistoryFigure | RooflineFigure, formats: Sequence[str]) -> dict[str, bytes]:
    # The user's own matplotlibrc might ask for LaTeX, and a name may hold glyphs that the font lacks.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure(figsize=(9, 5))
        axes = figure.add_axes((0.1, 0.12, 0.87, 0.69))
        figure.text(0.02, 0.94, _fitted(content.title, 85), size=12, weight="bold")
        figure.text(0.02, 0.895, _fitted(content.subtitle, 135), color=_MUTED)
        if isinstance(content, HistoryFigure):
            _draw_history(axes, content)
        else:
            _draw_roofline(axes, content)
        files = {suffix: io.BytesIO() for suffix in formats}
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, dpi=160, metadata=_METADATA.get(suffix))
    return {suffix: file.getvalue() for suffix, file in files.items()}


def _draw_history(axes: Axes, history: HistoryFigure) -> None:
    drawn = []
    for line, colour, marker in zip(history.lines, _COLOURS, _MARKERS, strict=False):
        every = 1 if len(line.places) <= _MOST_MARKERS else len(line.places) // 16
        drawn += axes.plot(line.places, line.values, color=colour, lw=1.2, marker=marker, ms=3.5, markevery=every)
    for first, last, low, high in history.bands:
        axes.fill_between([first - 0.4, last + 0.4], low, high, color=_COLOURS[0], alpha=0.12, lw=0)
    for place in history.upgrades:
        axes.axvline(place - 0.5, color=_WARN, lw=0.9, ls=":")
    places, labelled = list(history.commits), list[int]()
    for place, ratio, direction in sorted(history.changes, key=lambda one: -abs(math.log(one[1]))):
        axes.axvline(place - 0.5, color=_TONES[direction], lw=0.8)
        if math.isfinite(ratio) and all(abs(place - other) > len(places) / _LABELS_ACROSS for other in labelled):
            labelled.append(place)
            text = f"{'▲' if ratio > 1 else '▼'} {change(ratio)}"
            axes.text(
                place - 0.5, 1.01, text, color=_TONES[direction], ha="center", transform=axes.get_xaxis_transform()
            )
    ticks = places[:: -math.ceil(len(places) / _TICKS)]
    axes.set_xticks(ticks, [printable(history.commits[place], keep="\n") for place in ticks])
    axes.set_xlim(places[0] - 0.5 - len(places) / 100, places[-1] + 0.5 + len(places) / 100)
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda value, _: _fitted(quantity(value, history.unit) if value else "0", 12))
    )
    axes.grid(axis="y")
    if len(drawn) > 1:
        axes.legend(drawn, [_fitted(line.label, 60) for line in history.lines], frameon=True, edgecolor=_RULE)


def _draw_roofline(axes: Axes, roofline: RooflineFigure) -> None:
    drawn = []
    for nth, (points, colour, marker) in enumerate(zip(roofline.points.values(), _COLOURS, _MARKERS, strict=False)):
        _, intensity, rate = zip(*points, strict=True)
        face = "none" if nth else colour
        drawn += axes.loglog(intensity, rate, marker, ms=5, color=colour, mfc=face, zorder=len(_COLOURS) + 2 - nth)
    ridges = [peak / roofline.peak_bytes for peak in roofline.peak_flops.values()]
    left, right = min(axes.get_xlim()[0], min(ridges) / 4), max(axes.get_xlim()[1], max(ridges) * 4)
    for peak in roofline.peak_flops.values():
        across = np.array([left, peak / roofline.peak_bytes, right])
        axes.plot(across, np.minimum(across * roofline.peak_bytes, peak), color=_INK, lw=0.9)
    for peak in dict.fromkeys(roofline.peak_flops.values()):
        dtypes = ", ".join(dtype for dtype, other in roofline.peak_flops.items() if other == peak)
        axes.annotate(
            f"{_fitted(dtypes, 40)} {_rate(peak)}", (right, peak), (0, 3), textcoords="offset points", ha="right"
        )
    slope = math.sqrt(left * min(ridges))
    memory = f"memory {roofline.peak_bytes / 1e9:.0f} GB/s"
    axes.annotate(memory, (slope, slope * roofline.peak_bytes), (-8, 6), textcoords="offset points", ha="right")
    axes.set(xlim=(left, right), xlabel="Operations a byte")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _rate(value)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(LogLocator(subs=()))
        axis.set_minor_formatter(NullFormatter())
    axes.grid()
    axes.legend(drawn, [_fitted(name, 30) for name in roofline.points], loc="lower right")


def _rate(flops: float) -> str:
    scale, unit = (1e12, "TFLOP/s") if flops >= 1e12 else (1e9, "GFLOP/s")
    return f"{float(f'{flops / scale:.3g}'):g} {unit}"


def _fitted(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"
