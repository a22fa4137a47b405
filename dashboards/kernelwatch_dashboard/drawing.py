"""Draws figures with matplotlib."""

import io
import math
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Bbox

from kernelwatch.report.text import change, figure, printable, quantity
from kernelwatch_dashboard.figures import HistoryFigure, Mark, RooflineFigure

# The page's light theme.
_INK, _MUTED, _RULE, _WARN = "#14171f", "#5d6678", "#e3e6ec", "#8f5a00"
_TONES = {"slower": "#c4262e", "faster": "#11753f"}
_IN_DOUBT = ("unconfirmed", "recovering")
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
    **dict.fromkeys(["xtick.color", "ytick.color"], _RULE),
    **dict.fromkeys(["xtick.labelcolor", "ytick.labelcolor"], _MUTED),
}
# Without a date, the same results give the same bytes.
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def render(content: HistoryFigure | RooflineFigure, suffix: str) -> bytes:
    # The user's own matplotlibrc might ask for LaTeX, and a name may hold glyphs that the font lacks.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        sheet = Figure(figsize=(9, 5))
        axes = sheet.add_axes((0.125, 0.13, 0.835, 0.69))
        sheet.text(0.02, 0.94, _clipped(content.title, 75), size=12, weight="bold")
        sheet.text(0.02, 0.895, _clipped(content.subtitle, 125), color=_MUTED)
        if isinstance(content, HistoryFigure):
            _draw_history(axes, content)
        else:
            _draw_roofline(axes, content)
        file = io.BytesIO()
        sheet.savefig(file, format=suffix, dpi=160, metadata=_METADATA.get(suffix))
    return file.getvalue()


def _draw_history(axes: Axes, history: HistoryFigure) -> None:
    legend: list[tuple[Artist, str]] = []
    for line, colour, marker in zip(history.lines, _COLOURS, _MARKERS, strict=False):
        every = 1 if len(line.commit_indexes) <= _MOST_MARKERS else len(line.commit_indexes) // 16
        [drawn] = axes.plot(
            line.commit_indexes, line.values, color=colour, lw=1.2, marker=marker, ms=3.5, markevery=every
        )
        if line.label:
            legend.append((drawn, _clipped(line.label, 60)))
    bands = [
        axes.fill_between([first - 0.4, last + 0.4], low, high, color=_COLOURS[0], alpha=0.12, lw=0)
        for first, last, low, high in history.bands
    ]
    upgrades = [axes.axvline(commit - 0.5, color=_WARN, lw=0.9, ls=":") for commit in history.upgrades]
    if bands:
        legend.append((bands[0], "noise"))
    if upgrades:
        legend.append((upgrades[0], "toolchain change"))
    _mark_changes(axes, history)

    commits = list(history.commit_labels)
    ticks = commits[:: -math.ceil(len(commits) / _TICKS)]
    axes.set_xticks(ticks, [printable(history.commit_labels[commit], keep="\n") for commit in ticks])
    axes.set_xlim(commits[0] - 0.5 - len(commits) / 100, commits[-1] + 0.5 + len(commits) / 100)
    # The axis spans at least a tenth of the value, so that noise does not look like a change.
    low, high = axes.get_ylim()
    margin = max(0, abs(high) * 0.1 - (high - low)) / 2
    axes.set_ylim(low - margin, high + margin)
    # Three digits cannot label steps of 2.5.
    axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    scaled = history.unit if history.unit in ("seconds", "bytes") else "unit"
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: quantity(value, scaled) if value else "0"))
    axes.set_ylabel("" if scaled == history.unit else _clipped(history.unit, 50))
    axes.grid(axis="y")
    if legend:
        axes.legend(*zip(*legend, strict=True), frameon=True, edgecolor=_RULE)


def _mark_changes(axes: Axes, history: HistoryFigure) -> None:
    """Those in doubt and the largest are labelled first, and the others where there is room."""
    labelled: list[int] = []
    room, end = len(history.commit_labels) / _LABELS_ACROSS, max(history.commit_labels)
    for mark in sorted(history.changes, key=lambda one: (one.state not in _IN_DOUBT, -_size(one))):
        commit, tone = mark.commit_index, _WARN if mark.state in _IN_DOUBT else _TONES[mark.direction]
        if mark.kind == "drift":
            axes.axvspan(mark.before, commit, color=tone, alpha=0.07, lw=0)
        else:
            axes.axvline(commit - 0.5, color=tone, lw=0.8, ls="--" if mark.state == "unconfirmed" else "-")
        if all(abs(commit - other) > room for other in labelled):
            labelled.append(commit)
            side, above = "right" if commit > end - room else "center", axes.get_xaxis_transform()
            axes.text(commit - 0.5, 1.01, _label(mark), color=tone, ha=side, transform=above)


def _size(mark: Mark) -> float:
    return abs(math.log(mark.ratio)) if mark.ratio > 0 else math.inf


def _label(mark: Mark) -> str:
    if mark.kind == "failure":
        return "fails"
    size = f"{'▲' if mark.ratio > 1 else '▼'} {change(mark.ratio)}" if mark.ratio > 0 else mark.direction
    notes = [
        mark.state if mark.state in _IN_DOUBT else "",
        "drift" if mark.kind == "drift" else "",
        mark.source if mark.source != "code" else "",
    ]
    return f"{', '.join(filter(None, notes))}\n{size}".lstrip()


def _draw_roofline(axes: Axes, roofline: RooflineFigure) -> None:
    drawn = []
    for nth, (points, colour, marker) in enumerate(zip(roofline.points.values(), _COLOURS, _MARKERS, strict=False)):
        _, intensity, rate = zip(*points, strict=True)
        face = "none" if nth else colour
        drawn += axes.loglog(intensity, rate, marker, ms=5, color=colour, mfc=face, zorder=len(_COLOURS) + 2 - nth)
    ceilings = roofline.ceilings
    ridges = [peak / ceilings.peak_bytes for peak in ceilings.peak_flops.values()] or [axes.get_xlim()[1]]
    left, right = min(axes.get_xlim()[0], min(ridges) / 4), max(axes.get_xlim()[1], max(ridges)) * 5
    beside: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "size": 8}
    labels: dict[float, list[str]] = {}
    for peak in sorted(set(ceilings.peak_flops.values()), reverse=True):
        across = np.array([left, peak / ceilings.peak_bytes, right])
        axes.plot(across, np.minimum(across * ceilings.peak_bytes, peak), color=_INK, lw=0.9)
        dtypes = ", ".join(dtype for dtype, other in ceilings.peak_flops.items() if other == peak)
        # Ceilings that lie close together share one label, at the highest of them.
        height = next((other for other in labels if other < 1.6 * peak), peak)
        labels.setdefault(height, []).append(f"{_clipped(dtypes, 40)} {_rate(peak)}")
    if not ceilings.peak_flops:
        axes.plot([left, right], [left * ceilings.peak_bytes, right * ceilings.peak_bytes], color=_INK, lw=0.9)
    for height, texts in labels.items():
        axes.annotate(" · ".join(texts), (right, height), (0, 2), **beside)
    midway, memory = math.sqrt(left * min(ridges)), f"memory {figure(ceilings.peak_bytes / 1e9)} GB/s"
    axes.annotate(memory, (midway, midway * ceilings.peak_bytes), (-6, 4), **beside)
    axes.set(xlim=(left, right), ylim=(None, axes.get_ylim()[1] * 1.5), xlabel="Arithmetic intensity (FLOP/byte)")
    edges = {
        f"{at:g}": text for at, text in [(ceilings.no_flops_at, "no FLOPs"), (ceilings.no_bytes_at, "no bytes")] if at
    }
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: edges.get(f"{value:g}", f"{value:g}")))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _rate(value)))
    axes.minorticks_off()
    axes.grid()
    axes.legend(drawn, [_clipped(name, 30) for name in roofline.points], loc="lower right")
    _name_points(axes, roofline)


def _name_points(axes: Axes, roofline: RooflineFigure) -> None:
    """Label the first contender's points, wherever the name would cover no marker and no other name."""
    marks = axes.transData.transform([point[1:] for points in roofline.points.values() for point in points])
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in marks] + [one.get_window_extent() for one in axes.texts]
    for name, intensity, rate in next(iter(roofline.points.values()))[:_MOST_MARKERS]:
        beside: dict[str, Any] = {"textcoords": "offset points", "size": 7, "color": _MUTED, "va": "center"}
        label = axes.annotate(_clipped(name, 24), (intensity, rate), (5, -1), **beside)
        if (box := label.get_window_extent()).count_overlaps(taken):
            label.remove()
        else:
            taken.append(box)


def _rate(flops: float) -> str:
    scale, unit = (1e12, "TFLOP/s") if flops >= 1e12 else (1e9, "GFLOP/s")
    return f"{float(f'{flops / scale:.3g}'):g} {unit}"


def _clipped(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"
