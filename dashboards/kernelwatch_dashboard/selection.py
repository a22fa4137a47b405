"""Chooses the figure that the options of `kernelwatch plot` ask for."""

import re
from collections.abc import Sequence

import numpy as np

from kernelwatch.analysis.ragged import Ints
from kernelwatch.errors import KernelwatchError
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.figures import MOST_LINES, HistoryFigure, RooflineFigure, history_figure, roofline_figure

Patterns = Sequence[re.Pattern[str]]


def choose_history(data: DashboardData, patterns: Patterns, on: str) -> HistoryFigure:
    chosen = _matching(data, patterns, on)
    table = data.history.series.iloc[chosen]
    if len(chosen) > MOST_LINES:
        raise KernelwatchError(
            f"{len(chosen)} series match, and a figure holds {MOST_LINES}; narrow --bench, or give --on. "
            f"The first is {table['name'].iloc[0]} on {table['machine'].iloc[0]}/{table['env'].iloc[0]}"
        )
    if table["unit"].nunique() > 1:
        raise KernelwatchError(f"the series that match differ in unit: {', '.join(table['unit'].unique())}")
    # Only the first line's changes are marked, so it is the project's own series with the most urgent event.
    most_urgent = data.findings.changes.groupby("series")["event"].min().reindex(chosen).to_numpy(float)
    order = np.lexsort((most_urgent, data.series["isControl"].to_numpy()[chosen]))
    return history_figure(data, chosen[order].tolist())


def choose_roofline(data: DashboardData, patterns: Patterns, on: str) -> RooflineFigure:
    chosen = _matching(data, patterns, on)
    figures = {one.label: roofline_figure(data, np.intersect1d(chosen, one.series), one) for one in data.machine_envs}
    found = {label: figure for label, figure in figures.items() if figure}
    if not found:
        raise KernelwatchError("no result that matches has its bytes, FLOPs and roofline on record in a .details file")
    if len(found) > 1:
        raise KernelwatchError(f"a roofline is one machine's; choose with --on among {', '.join(found)}")
    return found.popitem()[1]


def _matching(data: DashboardData, patterns: Patterns, on: str) -> Ints:
    """Only series that have values."""
    machine_envs = [one for one in data.machine_envs if on in ("", one.machine, one.label)]
    if not machine_envs:
        labels = ", ".join(one.label for one in data.machine_envs)
        raise KernelwatchError(f"no result comes from {on}; there are {labels}")
    candidates = np.concatenate([np.intersect1d(one.series, data.findings.observations.series) for one in machine_envs])
    names = data.history.series["name"].to_numpy()[candidates]
    matches = [not patterns or any(one.search(name) for one in patterns) for name in names]
    if not any(matches):
        raise KernelwatchError("no series that has a value matches")
    return np.compress(matches, candidates)
