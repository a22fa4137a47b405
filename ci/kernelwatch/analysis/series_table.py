"""Reads a table of `series, position, value` as a history."""

from pathlib import Path

import numpy as np
import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.history import History
from kernelwatch.results.tables import TableFile


def read_series_table(path: Path) -> History:
    """The history's `commits` get a column `position`. Of several values at one position, the median counts."""
    table = TableFile(path).read(["series", "position", "value"], ["position", "value"], optional=["commit", "unit"])
    table = table.assign(**{name: "" for name in ("commit", "unit") if name not in table})
    table = table[np.isfinite(table["value"])]
    if table.empty:
        raise KernelwatchError(f"{path} holds no values")
    if len(unplaced := table[~np.isfinite(table["position"])]):
        raise KernelwatchError(f"in {path}, the row with the value {unplaced['value'].iloc[0]} has no position")
    units = table[table["unit"] != ""].drop_duplicates(["series", "unit"])
    mixed = units[units.duplicated("series", keep=False)].sort_values("series", kind="stable")
    if len(mixed):
        (name, one), (_, other) = mixed[["series", "unit"]].to_numpy()[:2]
        raise KernelwatchError(f"in {path}, the series {name!r} is in both {one!r} and {other!r}; use one unit")
    numbers, names = pd.factorize(table["series"])
    table = table.assign(series=numbers)
    merged = table.groupby(["series", "position"], as_index=False).agg({"value": "median", "commit": "max"})

    by_commit = merged.groupby(["position", "commit"], as_index=False)
    commits = by_commit.size()[["position", "commit"]].assign(date=pd.NaT, subject="", hash="")
    if (commits["position"] % 1 == 0).all() and commits["position"].abs().max() < 2**63:
        commits["position"] = commits["position"].astype(np.int64)
    no_machine = {"machine": "", "env": ""}
    runs = pd.DataFrame({"commit_index": commits.index, "path": None, "toolchain": [{}] * len(commits), **no_machine})
    series = pd.DataFrame({"name": names, "benchmark": names, "param_values": [()] * len(names), **no_machine})
    series = series.assign(unit=table.groupby("series")["unit"].max(), current=True)
    points = merged.assign(run=by_commit.ngroup(), status="ok", version="", low=np.nan, high=np.nan)
    return History(path, commits, runs, series, points, {}, [])
