"""An asv results folder as a few linked tables."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.results.asv_file import Catalog, ResultFile, parse_result, read_bytes
from kernelwatch.results.commits import order_commits
from kernelwatch.results.described import Benchmark, with_memory
from kernelwatch.results.folder import Folder, Problem, Warn
from kernelwatch.results.gather import gather
from kernelwatch.results.parse_cache import CachedParser
from kernelwatch.series import Series

COLUMNS = ["machine", "env", "benchmark", "params", "version", "commit", "date", "value", "unit", "status"]
_SECONDS_OF_ONE_COPY = 10


@dataclass(frozen=True, eq=False)
class History:
    """Every table is indexed from 0, and the others refer to its rows by that index."""

    folder: Path
    commits: pd.DataFrame
    """Oldest first: `commit`, `date` (UTC), and from git, if it has the commit, `subject` and the full `hash`."""
    runs: pd.DataFrame
    """A row for each result file, sorted by `commit_index`, `machine`, `env` and `measured`.

    `path` is a `Path`, `measured` is when its last benchmark started (UTC, or NaT), and `toolchain` is a dict of text:
    the machine's facts, Python's version, the requirements and the environment variables, as the file records them.
    """
    series: pd.DataFrame
    """A row for each `machine`, `env`, `benchmark` and `param_values` (a tuple of reprs), across benchmark versions.

    `params` joins the reprs. `name` is `benchmark(params)`, as the gate and the details files have it, so it is unique
    only within a machine and env. `unit` and `kind` are as in `Benchmark`. `current` says that `benchmarks` still lists
    this combination; if it lists nothing, all are current. A series may hold no `ok` point.
    """
    points: pd.DataFrame
    """A row for each value, sorted by `series` and then by `run`.

    `status` (`ok`, `failed`, `skipped` or `invalid`) and `version` (empty if unrecorded) are categorical. `value` is
    finite if `ok`, else NaN. `low` and `high` are asv's 99% interval, or NaN. `cell` is the value's index in its file.
    """
    benchmarks: dict[str, Benchmark]
    """What `benchmarks.json` says, by name."""
    problems: list[Problem]
    """The files that were skipped, wholly or in part."""
    repo: Path | None = None
    """The repository that gave the order and the subjects."""
    branch: str = ""
    """Empty unless the history was narrowed to one branch."""
    path: Sequence[str] = ()
    """That branch's chain of commits, measured or not, oldest first."""
    unfetched: int = 0
    """How many newer measured commits are left out of the branch, only because git lacks them."""

    @property
    def is_table(self) -> bool:
        """Whether it was read from a saved table, whose commits have a `position`."""
        return "position" in self.commits

    @property
    def shares_commits(self) -> bool:
        """False for a table in which each series counts its own positions."""
        return not self.is_table or (all(self.commits["commit"]) and self.commits["position"].is_unique)

    def sources_of(self, benchmark: str, params: str) -> tuple[str, ...]:
        """The keys of the commands that gave a series."""
        return self.benchmarks[benchmark].sources.get(params, ()) if benchmark in self.benchmarks else ()

    @cached_property
    def depths(self) -> NDArray[np.float64]:
        """Each commit's index in `path`, or NaN."""
        depths = {commit: depth for depth, commit in enumerate(self.path)}
        return np.array([depths.get(commit, np.nan) for commit in self.commits["hash"]], float)

    def name_of(self, commit_index: int) -> str:
        """A short hash, or what a table has in its place."""
        return self._names[commit_index] or f"position {self.commits['position'].iat[commit_index]}"

    @cached_property
    def _names(self) -> list[str]:
        return [one[:8] if re.fullmatch("[0-9a-fA-F]{20,}", one) else one for one in self.commits["commit"]]

    def of_commits(self, is_kept: NDArray[np.bool_]) -> "History":
        """Only these commits, and the series that they have points of."""
        has_run = is_kept[self.runs["commit_index"]]
        points = self.points[has_run[self.points["run"]]]
        has_series = np.bincount(points["series"], minlength=len(self.series)) > 0
        runs = self.runs[has_run].assign(commit_index=_new_indexes(is_kept)[self.runs["commit_index"][has_run]])
        points = points.assign(
            run=_new_indexes(has_run)[points["run"]], series=_new_indexes(has_series)[points["series"]]
        )
        commits, series = self.commits[is_kept], self.series[has_series]
        commits, runs, series, points = (one.reset_index(drop=True) for one in (commits, runs, series, points))
        return replace(self, commits=commits, runs=runs, series=series, points=points)

    def table(self) -> pd.DataFrame:
        """The exported `COLUMNS`, oldest commit first and then in each file's order. Text is categorical."""
        run, cell = self.points["run"].to_numpy(), self.points["cell"].to_numpy()
        order = np.empty(len(run), np.int64)
        run_starts = np.cumsum([0, *np.bincount(run)])
        order[run_starts[run] + cell] = np.arange(len(run))
        series = self.points["series"].to_numpy()[order]
        commit_index = self.runs["commit_index"].to_numpy()[run[order]]
        columns = {name: self.points[name].array[order] for name in ("version", "value", "status")}
        for name in ("machine", "env", "benchmark", "params", "unit"):
            columns[name] = pd.Categorical(self.series[name])[series]
        columns["commit"] = pd.Categorical(self.commits["commit"])[commit_index]
        columns["date"] = self.commits["date"].dt.as_unit("us").array[commit_index]
        table = pd.DataFrame({name: columns[name] for name in COLUMNS}, copy=False)
        if directions := self._stated_directions():
            stated = pd.Categorical([directions.get(name, "") for name in self.series["benchmark"]])
            table["higher_is_better"] = stated[series]
        return table

    def _stated_directions(self) -> dict[str, str]:
        """Of the benchmarks whose unit would suggest the other direction."""
        return {
            name: str(one.higher_is_better).lower()
            for name, one in self.benchmarks.items()
            if one.higher_is_better not in (None, Series(name, unit=one.unit).higher_is_better())
        }


def load(folder: str | os.PathLike[str], *, repo: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """An asv results folder, in format 1 or 2, as a table with a row for each value, oldest commit first.

    The columns are `machine, env, benchmark, params, version, commit, date, value, unit, status`; those of text are
    categorical. If a benchmark's direction is not the one that its unit suggests, `higher_is_better` follows them.
    A broken file is left out with a warning. Raises `KernelwatchError` if nothing can be read.

    Args:
        repo: the git repository that orders the commits; by default the one around `folder`. Without one that holds
            them, they go by date.
    """
    messages: list[str] = []
    try:
        return read_history(Path(folder), messages.append, Path(folder if repo is None else repo)).table()
    finally:
        for message in messages:
            warnings.warn(message, stacklevel=2)


def read_history(folder: Path, warn: Warn, repo: Path | Sequence[Path] | None = None) -> History:
    """Read every result in `folder`. A broken file is left out, passed to `warn` and listed in `problems`.

    Commits are in git's order if `repo` holds them, else by date. Of several repositories, the one that holds the most
    is used. Nothing is fetched.
    """
    source = Folder(folder, warn)
    paths, parser = source.result_paths(), CachedParser(folder)
    files = dict(source.results(paths, parser.parse))
    parser.save()
    return _link(source, files, parser.catalog, [repo] if isinstance(repo, Path) else repo or [])


def read_latest(folder: Path, warn: Warn) -> History:
    """Only the file that was written last, of those that hold a readable result.

    A checkout or a copy writes many files at once, in any order. Among those, the one that was measured last is read.
    """
    source, catalog = Folder(folder, warn), Catalog()
    written = {path: path.lstat().st_mtime for path in source.result_paths()}
    paths = sorted(written, key=written.__getitem__, reverse=True)
    newest: dict[Path, ResultFile] = {}
    for path, file in source.results(paths, lambda path: parse_result(read_bytes(path), catalog)):
        if newest and written[next(iter(newest))] - written[path] >= _SECONDS_OF_ONE_COPY:
            break
        if len(file.value):
            newest[path] = file
    latest = max(newest, key=lambda path: newest[path].header.measured or 0)
    return _link(source, {latest: newest[latest]}, catalog, [])


def _link(source: Folder, files: Mapping[Path, ResultFile], catalog: Catalog, repos: Sequence[Path]) -> History:
    dates: dict[str, int | None] = {}
    for file in files.values():
        known = (date for date in (dates.get(file.header.commit), file.header.date) if date is not None)
        dates[file.header.commit] = min(known, default=None)
    ordered, repo = order_commits(dates, repos)
    commits = pd.DataFrame(ordered).assign(date=_times([one.date for one in ordered]))
    indexes = {one.commit: index for index, one in enumerate(ordered)}

    def run_order(path: Path) -> tuple[int, str, str, int]:
        header = files[path].header
        return indexes[header.commit], header.machine, header.env, header.measured or 0

    in_order = sorted(files, key=run_order)
    headers = [files[path].header for path in in_order]
    runs = {
        "machine": [header.machine for header in headers],
        "env": [header.env for header in headers],
        "commit_index": np.array([indexes[header.commit] for header in headers], np.int32),
        "path": in_order,
        "measured": _times([header.measured for header in headers]),
        "toolchain": [header.toolchain for header in headers],
    }
    benchmarks = with_memory(source.benchmarks(in_order[-1]), {entry.benchmark for entry in catalog.entries})
    series, points = gather([files[path] for path in in_order], catalog.entries, benchmarks)
    return History(source.path, commits, pd.DataFrame(runs), series, points, benchmarks, source.problems, repo)


def _new_indexes(is_kept: NDArray[np.bool_]) -> NDArray[np.int32]:
    return np.cumsum(is_kept, dtype=np.int32) - 1


def _times(milliseconds: list[int | None]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.array(milliseconds, "datetime64[ms]"), tz="UTC")
