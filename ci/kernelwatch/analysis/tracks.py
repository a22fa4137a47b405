"""A history's usable values, series after series, with what the settings say of each series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Floats, Ints, Rows
from kernelwatch.direction import higher_is_better
from kernelwatch.results.history import History
from kernelwatch.settings import Settings


@dataclass(frozen=True)
class Tracks:
    """A *point* is an index into the arrays from `value` on. A commit that was measured again has its latest value."""

    rows: Rows
    ids: Ints
    """Each row's series in the history."""
    slowdown: Floats
    """Each row's slowdown to catch, as a logarithm."""
    worse: Ints
    """For each row 1, or -1 if higher is better."""
    value: Floats
    run: Ints
    place: Ints
    version: Ints
    """Equal for equal benchmark versions; -1 where none is recorded."""


def gather_tracks(history: History, settings: Settings) -> Tracks:
    points = history.points
    usable = np.flatnonzero(np.isfinite(points["value"].to_numpy()))
    series, run = (points[name].to_numpy()[usable] for name in ("series", "run"))
    place = history.runs["place"].to_numpy()[run]
    latest = np.ones(len(usable), bool)
    latest[:-1] = (series[1:] != series[:-1]) | (place[1:] != place[:-1])
    usable, series = usable[latest], series[latest]

    versions = pd.Categorical(points["version"])
    version = np.where(versions.categories == "", -1, np.arange(len(versions.categories), dtype=np.int32))
    rows = Rows.of_equal(series)
    ids = series[rows.starts].astype(np.int64)
    names, benchmarks, units = (
        history.series[column].to_numpy()[ids].tolist() for column in ("name", "benchmark", "unit")
    )
    terms = {name: settings.of(name) for name in set(names)}
    declared = {name: one.higher_is_better for name, one in history.benchmarks.items()}
    rises = [
        higher_is_better(terms[name].get("higher_is_better"), declared.get(benchmark), unit)
        for name, benchmark, unit in zip(names, benchmarks, units, strict=True)
    ]
    return Tracks(
        rows=rows,
        ids=ids,
        slowdown=np.log1p([terms[name]["slowdown"] for name in names]),
        worse=np.where(rises, -1, 1),
        value=points["value"].to_numpy()[usable],
        run=run[latest],
        place=place[latest],
        version=version[versions.codes[usable]],
    )
