"""Which figures there are, and what each shows. `drawing.py` draws them, and is imported only if one must be."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch_dashboard.folder import Site, digest
from kernelwatch_dashboard.study import Study
from kernelwatch_dashboard.testbeds import Testbed, toolchains

MOST_LINES = 8
_MOST_HISTORIES = 3
_FORMATS = ("svg", "png")


class Line(NamedTuple):
    label: str
    places: Ints
    values: Floats


@dataclass(frozen=True)
class HistoryFigure:
    """The bands and marks are the first line's."""

    title: str
    subtitle: str
    unit: str
    lines: list[Line]
    bands: list[list[float]]
    """Each has its first and last place, and its low and high."""
    changes: list[tuple[int, float, str]]
    """Each has its place, its ratio and its direction."""
    upgrades: list[int]
    commits: dict[int, str]
    """A label for each place."""


@dataclass(frozen=True)
class RooflineFigure:
    title: str
    subtitle: str
    peak_bytes: float
    peak_flops: dict[str, float]
    """By dtype."""
    points: dict[str, list[tuple[str, float, float]]]
    """By contender: each case's name, its operations a byte, and its operations a second."""


class Drawn(NamedTuple):
    """The figures in the site, as paths without a suffix."""

    histories: dict[int, str]
    rooflines: dict[str, str]


def add_figures(site: Site, study: Study) -> Drawn:
    """A figure takes too long to draw for every series to have one: only the most pressing events do."""
    drawn, events = Drawn({}, {}), study.findings.events
    worst = events.loc[events["source"] != "benchmark", "worst"][:_MOST_HISTORIES]
    for series in study.findings.changes["series"].to_numpy()[worst].tolist():
        name = "-".join(study.history.series.loc[series, ["name", "machine", "env"]])
        drawn.histories[series] = _add(site, "history", name, history_figure(study, [series, *_peers(study, series)]))
    for testbed in study.testbeds:
        if figure := roofline_figure(study, testbed.series, testbed):
            drawn.rooflines[testbed.label] = _add(site, "roofline", testbed.label, figure)
    return drawn


def _peers(study: Study, series: int) -> list[int]:
    """Those that ran the same case on the same testbed."""
    table = study.series

    def case(number: int) -> tuple[Any, ...]:
        benchmark, testbed, reprs = (table[name].to_numpy()[number] for name in ("benchmark", "testbed", "reprs"))
        axis = study.benchmarks["contenderAxis"].iloc[benchmark]
        return testbed, reprs[:axis], reprs[axis + 1 :]

    peers = table["peer"] & table["value"].notna() & (table["benchmark"] == table["benchmark"].iloc[series])
    return [other for other in table.index[peers] if other != series and case(other) == case(series)]


def _add(site: Site, kind: str, name: str, figure: HistoryFigure | RooflineFigure) -> str:
    # The same path in every build, so that a figure can be linked to.
    path = f"figures/{kind}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:60].strip('-')}-{digest(ascii(name).encode())[:6]}"
    key = digest(Path(__file__).with_name("drawing.py").read_bytes() + pickle.dumps(figure))

    @cache
    def files() -> dict[str, bytes]:
        from kernelwatch_dashboard.drawing import render

        return render(figure, _FORMATS)

    for suffix in _FORMATS:
        site.add(f"{path}.{suffix}", key, lambda suffix=suffix: files()[suffix])  # type: ignore[misc]
    return path


def history_figure(study: Study, chosen: Sequence[int]) -> HistoryFigure:
    """Of series that have values, and one unit."""
    tracks, table, findings = study.tracks, study.history.series.iloc[list(chosen)], study.findings
    parts = table[["benchmark", "params", "machine", "env"]].assign(params=table["params"].str.replace("'", ""))
    varies = parts.nunique() > 1
    lines = []
    for series, label in zip(chosen, parts.loc[:, varies].to_numpy().tolist(), strict=True):
        row = np.searchsorted(tracks.ids, series)
        span = slice(tracks.rows.starts[row], tracks.rows.stops[row])
        lines.append(Line(_joined(label), tracks.place[span], tracks.value[span]))
    shared = parts.iloc[0].where(~varies, "")
    levels, changes = (rows[rows["series"] == chosen[0]] for rows in (findings.levels, findings.changes))
    comparable = changes[changes["source"] != "benchmark"]
    testbed = list(study.testbeds)[study.testbeds.of_series[chosen[0]]]
    commits = study.history.commits.iloc[min(one.places[0] for one in lines) : max(one.places[-1] for one in lines) + 1]
    labels = commits["commit"].str[:8] + "\n" + commits["date"].dt.strftime("%Y-%m-%d").fillna("")
    return HistoryFigure(
        title=shared["benchmark"] or study.name,
        subtitle=_joined(shared[1:].tolist()),
        unit=table["unit"].iloc[0],
        lines=lines,
        bands=levels[["start", "stop", "low", "high"]].to_numpy(float).tolist(),
        changes=list(comparable[["place", "ratio", "direction"]].itertuples(index=False, name=None)),
        upgrades=[int(testbed.places[one["turn"]]) for one in toolchains(study.history, testbed)[1:]],
        commits=dict(zip(labels.index, labels, strict=True)),
    )


def roofline_figure(study: Study, chosen: Ints, testbed: Testbed) -> RooflineFigure | None:
    """Of a testbed's series. None unless one of them is current and has its work and its ceilings on record."""
    work = study.work.join(study.series, on="series").sort_values("turn", kind="stable")
    positive = (work[["bytes", "flops", "peakBytes", "peakFlops", "value"]] > 0).all(axis=1)
    work = work[positive & work["series"].isin(chosen) & (work["health"] != "retired")]
    if work.empty:
        return None
    points: dict[str, list[tuple[str, float, float]]] = {}
    rows: Any = work.join(study.benchmarks[["name", "contenderAxis"]], on="benchmark").sort_values(["peer", "series"])
    for one in rows.itertuples():
        contender = one.reprs[one.contenderAxis].strip("'") if 0 <= one.contenderAxis < len(one.reprs) else study.name
        name = one.name.rpartition(".")[2].removeprefix("track_")
        points.setdefault(contender, []).append((name, one.flops / one.bytes, one.flops / one.value))
    ceilings: pd.Series[Any] = work.groupby("dtype")["peakFlops"].last()
    return RooflineFigure(
        title=f"{study.name} against the roofline",
        subtitle=_joined([testbed.machine, study.history.commits["commit"].iloc[testbed.places[-1]][:8]]),
        peak_bytes=float(work.groupby("turn")["peakBytes"].max().iloc[-1]),
        peak_flops=dict(zip(ceilings.index, ceilings.tolist(), strict=True)),
        points=dict(sorted(points.items(), key=lambda pair: -len(pair[1]))[:MOST_LINES]),
    )


def _joined(parts: list[str]) -> str:
    return " · ".join(filter(None, parts))
