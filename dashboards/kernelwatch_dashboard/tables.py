"""Gives a saved table what the pages expect of a history: a machine, and a name of its own for each commit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kernelwatch.results.asv_file import STATUSES
from kernelwatch.results.history import History


def presentable(table: History) -> History:
    """A position that has no commit, or shares one with another position, is called by its number, as in `#12`."""
    commits = table.commits["commit"]
    numbers = "#" + table.commits["position"].astype(str).str.removesuffix(".0")
    short = pd.Series([table.name_of(index) if commit else "" for index, commit in enumerate(commits)], dtype=str)
    is_own = (commits != "") & ~commits.duplicated(keep=False)
    labels = commits.where(is_own, (short + " " + numbers).str.strip())
    place = {"machine": table.folder.name}
    points = table.points.assign(
        status=pd.Categorical(table.points["status"], STATUSES),
        version=pd.Categorical(table.points["version"]),
        series=table.points["series"].astype(np.int32),
    )
    return replace(
        table,
        commits=table.commits.assign(commit=labels, date=pd.to_datetime(table.commits["date"], utc=True)),
        runs=table.runs.assign(**place),
        series=table.series.assign(**place, params="", kind="track"),
        points=points,
    )
