"""A history's finite values, series after series, with each series' threshold and direction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows
from kernelwatch.results.history import History
from kernelwatch.series import Series
from kernelwatch.settings import Settings


@dataclass(frozen=True)
class Observations:
    """A *row* is a series, and a *point* one of its values. A commit that was measured twice has its later value."""

    rows: Rows
    # For each row:
    series: Ints
    """Its index in the history's series."""
    threshold: Floats
    """The slowdown to catch, as a logarithm."""
    worse_sign: Ints
    """1, or -1 if higher is better."""
    # For each point:
    value: Floats
    run: Ints
    commit_index: Ints
    version: Ints
    """A number for the benchmark's version; -1 where none is recorded."""

    def points_of(self, series: int) -> slice:
        row = np.searchsorted(self.series, series)
        return slice(self.rows.starts[row], self.rows.stops[row])

    def new_version(self, before: Ints | slice, after: Ints | slice) -> Flags:
        old, new = self.version[before], self.version[after]
        differs: Flags = (old != new) & (old >= 0) & (new >= 0)
        return differs


def gather_observations(history: History, settings: Settings) -> Observations:
    points = history.points
    kept = np.flatnonzero(np.isfinite(points["value"].to_numpy()))
    series, run = points["series"].to_numpy()[kept], points["run"].to_numpy()[kept]
    commit_index = history.runs["commit_index"].to_numpy()[run]
    is_latest = np.ones(len(kept), bool)
    is_latest[:-1] = (series[1:] != series[:-1]) | (commit_index[1:] != commit_index[:-1])
    kept, series = kept[is_latest], series[is_latest]
    rows = Rows.of_equal(series)
    series_of_row = series[rows.starts].astype(np.int64)

    versions = pd.Categorical(points["version"])
    version_numbers = np.where(versions.categories == "", -1, np.arange(len(versions.categories), dtype=np.int32))
    described = history.series[["name", "benchmark", "param_values", "unit"]].to_numpy()[series_of_row]
    names = described[:, 0]
    terms = {name: settings.of(name) for name in set(names)}
    declared = {name: one.higher_is_better for name, one in history.benchmarks.items()}
    should_rise = [
        Series(benchmark, values, unit, declared.get(benchmark)).higher_is_better(terms[name].get("higher_is_better"))
        for name, benchmark, values, unit in described
    ]
    return Observations(
        rows=rows,
        series=series_of_row,
        threshold=np.log1p([terms[name]["slowdown"] for name in names]),
        worse_sign=np.where(should_rise, -1, 1),
        value=points["value"].to_numpy()[kept],
        run=run[is_latest],
        commit_index=commit_index[is_latest],
        version=version_numbers[versions.codes[kept]],
    )
