"""What a figure shows, as plain data. `drawing.py` draws it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.machine_envs import MachineEnv
from kernelwatch_dashboard.roofline import Roofline

MOST_LINES = 8


class Line(NamedTuple):
    label: str
    commit_indexes: Ints
    values: Floats


class Mark(NamedTuple):
    """A change, with its fields as in `Findings.changes`."""

    before: int
    commit_index: int
    ratio: float
    direction: str
    kind: str
    state: str
    source: str


@dataclass(frozen=True)
class HistoryFigure:
    """The bands, changes and upgrades are those of the first line. Commits are given by their index."""

    title: str
    subtitle: str
    unit: str
    lines: list[Line]
    bands: list[list[float]]
    """Each noise band's first and last commit, and its low and high."""
    changes: list[Mark]
    upgrades: list[int]
    """The commits at which the toolchain changed."""
    commit_labels: dict[int, str]


@dataclass(frozen=True)
class RooflineFigure:
    title: str
    subtitle: str
    ceilings: Roofline
    points: dict[str, list[tuple[str, float, float]]]
    """By contender: each benchmark's name, its FLOP/byte and its FLOP/s."""


def history_figure(data: DashboardData, chosen: Sequence[int]) -> HistoryFigure:
    """The chosen series must have values, and one unit."""
    observations, table = data.findings.observations, data.history.series.iloc[list(chosen)]
    # What the series share goes in the titles, and the rest in the legend.
    machine_envs = [list(data.machine_envs)[number] for number in data.machine_envs.of_series[list(chosen)]]
    is_one_place = len(set(machine_envs)) == 1
    places = [_joined([one.machine, one.env]) if is_one_place else one.short_label for one in machine_envs]
    parts = table[["benchmark"]].assign(params=table["param_values"].map(_unquoted), place=places)
    varies = parts.nunique() > 1
    shared = parts.iloc[0].where(~varies, "")
    lines = []
    for series, label in zip(chosen, parts.loc[:, varies].to_numpy().tolist(), strict=True):
        points = observations.points_of(series)
        lines.append(Line(_joined(label), observations.commit_index[points], observations.value[points]))
    segments, changes = (rows[rows["series"] == chosen[0]] for rows in (data.bands, data.findings.changes))
    changes = changes[changes["source"] != "benchmark"]
    machine_env = machine_envs[0]
    first, last = min(line.commit_indexes[0] for line in lines), max(line.commit_indexes[-1] for line in lines)
    marks = list(map(Mark._make, changes[list(Mark._fields)].itertuples(index=False)))
    # A failure has no value, so it may lie beyond the lines.
    last = max([last, *(mark.commit_index for mark in marks)])
    commits = data.history.commits.iloc[first : last + 1]
    labels = (
        commits.index.to_series().map(data.history.name_of) + "\n" + commits["date"].dt.strftime("%Y-%m-%d").fillna("")
    )
    return HistoryFigure(
        title=shared["benchmark"] or data.name,
        subtitle=_joined(shared[1:].tolist()),
        unit=table["unit"].iloc[0],
        lines=lines,
        bands=segments[["first", "last", "low", "high"]].to_numpy(float).tolist(),
        changes=marks,
        upgrades=[int(machine_env.commit_indexes[run]) for run in machine_env.toolchains if run > 0],
        commit_labels=dict(zip(labels.index, labels, strict=True)),
    )


def roofline_figure(data: DashboardData, chosen: Ints, machine_env: MachineEnv) -> RooflineFigure | None:
    """None unless a chosen series has a place on the roofline."""
    work = data.work[data.work["onRoofline"] & data.work["series"].isin(chosen)].join(data.series, on="series")
    failing, work = work["fails"].sum(), work[work["y"] > 0]
    if work.empty:
        return None
    points: dict[str, list[tuple[str, float, float]]] = {}
    rows: Any = work.join(data.benchmarks[["name", "contenderAxis"]], on="benchmark")
    for one in rows.sort_values(["isControl", "series"]).itertuples():
        contender = one.reprs[one.contenderAxis].strip("'") if 0 <= one.contenderAxis < len(one.reprs) else data.name
        name = one.name.rpartition(".")[2].removeprefix("track_")
        points.setdefault(contender, []).append((name, one.x, one.y))
    latest_commit = data.history.commits["commit"].iloc[machine_env.commit_indexes[-1]]
    return RooflineFigure(
        title=f"{data.name} against the roofline",
        subtitle=_joined([machine_env.machine, latest_commit[:8], f"{failing} failing, not drawn" if failing else ""]),
        ceilings=data.rooflines[data.machine_envs.of_series[chosen[0]]],
        points=dict(sorted(points.items(), key=lambda pair: -len(pair[1]))[:MOST_LINES]),
    )


def _unquoted(reprs: Sequence[str]) -> str:
    return ", ".join(re.sub(r"""^(['"])(.*)\1$""", r"\2", one) for one in reprs)


def _joined(parts: list[str]) -> str:
    return " · ".join(filter(None, parts))
