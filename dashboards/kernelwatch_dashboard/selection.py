"""From the options of `kernelwatch plot` to its figure."""

import re
from collections.abc import Sequence

import numpy as np

from kernelwatch.analysis.ragged import Ints
from kernelwatch.errors import KernelwatchError
from kernelwatch_dashboard.figures import MOST_LINES, HistoryFigure, RooflineFigure, history_figure, roofline_figure
from kernelwatch_dashboard.study import Study

Patterns = Sequence[re.Pattern[str]]


def choose_history(study: Study, patterns: Patterns, on: str) -> HistoryFigure:
    chosen = _matching(study, patterns, on)
    table = study.history.series.iloc[chosen]
    if len(chosen) > MOST_LINES:
        raise KernelwatchError(
            f"{len(chosen)} series match, and a figure holds {MOST_LINES}; narrow --bench, or give --on. "
            f"The first is {table['name'].iloc[0]} on {table['machine'].iloc[0]}/{table['env'].iloc[0]}"
        )
    if table["unit"].nunique() > 1:
        raise KernelwatchError(f"the series that match differ in unit: {', '.join(table['unit'].unique())}")
    return history_figure(study, sorted(chosen.tolist(), key=study.series["peer"].to_numpy().__getitem__))


def choose_roofline(study: Study, patterns: Patterns, on: str) -> RooflineFigure:
    chosen = _matching(study, patterns, on)
    figures = {one.label: roofline_figure(study, np.intersect1d(chosen, one.series), one) for one in study.testbeds}
    found = {label: figure for label, figure in figures.items() if figure}
    if not found:
        raise KernelwatchError("no result that matches has its bytes, FLOPs and roofline on record in a side file")
    if len(found) > 1:
        raise KernelwatchError(f"a roofline is one machine's; choose with --on among {', '.join(found)}")
    return found.popitem()[1]


def _matching(study: Study, patterns: Patterns, on: str) -> Ints:
    """The series that have values."""
    testbeds = [one for one in study.testbeds if on in ("", one.machine, one.label)]
    if not testbeds:
        raise KernelwatchError(f"no result comes from {on}; there are {', '.join(one.label for one in study.testbeds)}")
    candidates = np.concatenate([np.intersect1d(one.series, study.tracks.ids) for one in testbeds])
    names = study.history.series["name"].to_numpy()[candidates]
    matches = [not patterns or any(one.search(name) for one in patterns) for name in names]
    if not any(matches):
        raise KernelwatchError("no series that has a value matches")
    return np.compress(matches, candidates)
