"""An asv results folder as a few linked tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import Catalog, ResultFile, Unreadable, as_text, parse_result, read_bytes
from kernelwatch.results.commits import order_commits
from kernelwatch.results.described import Benchmark, read_benchmarks
from kernelwatch.results.series import gather

COLUMNS = ["machine", "env", "benchmark", "params", "version", "commit", "date", "value", "unit", "status"]
Warn = Callable[[str], None]


class Problem(NamedTuple):
    path: Path
    reason: str


@dataclass(frozen=True, eq=False)
class History:
    """Every table has a plain index from 0, by which the others refer to its rows."""

    folder: Path
    commits: pd.DataFrame
    """Oldest first; the index is a commit's *place*. `commit`, `date` (UTC) and `subject`, empty if git lacks it."""
    runs: pd.DataFrame
    """A row a result file, by place. Two may share `machine`, `env` and `place`; the later measured comes last.

    `path` is a `Path`, `measured` is when its last benchmark started (UTC, or NaT), and `toolchain` is a dict of text:
    the machine's facts, Python's version, the requirements and the environment variables, as the file records them.
    """
    series: pd.DataFrame
    """A row for each `machine`, `env`, `benchmark` and `param_values` (a tuple of reprs), across benchmark versions.

    `params` joins the reprs. `name` is `benchmark(params)`, as the gate and the side files have it, so it is unique
    only within a machine and env. `unit` and `kind` are as in `Benchmark`. `current` says that `benchmarks` still lists
    this combination; if it lists nothing, all are current. A series may hold no `ok` point.
    """
    points: pd.DataFrame
    """A row a value, sorted by `series`, then by `run` and so by place.

    `status` (`ok`, `failed`, `skipped` or `invalid`) and `version` (empty if unrecorded) are categorical. `value` is
    finite if `ok`, else NaN. `low` and `high` are asv's 99% interval, or NaN. `cell` is the value's place in its file.
    """
    benchmarks: dict[str, Benchmark]
    """What `benchmarks.json` says, by name."""
    problems: list[Problem]
    """The files that were skipped, wholly or in part."""
    repo: Path | None = None
    """The repository that gave the order and the subjects."""

    def table(self) -> pd.DataFrame:
        """The exported `COLUMNS`, oldest commit first and then in each file's order. Text is categorical."""
        run, cell = self.points["run"].to_numpy(), self.points["cell"].to_numpy()
        order = np.empty(len(run), np.int64)
        order[np.cumsum([0, *np.bincount(run)])[run] + cell] = np.arange(len(run))
        series = self.points["series"].to_numpy()[order]
        place = self.runs["place"].to_numpy()[run[order]]
        columns = {name: self.points[name].array[order] for name in ("version", "value", "status")}
        for name in ("machine", "env", "benchmark", "params", "unit"):
            columns[name] = pd.Categorical(self.series[name])[series]
        columns["commit"] = pd.Categorical(self.commits["commit"])[place]
        columns["date"] = self.commits["date"].array[place]
        return pd.DataFrame({name: columns[name] for name in COLUMNS}, copy=False)


def read_history(folder: Path, warn: Warn, repo: Path | Sequence[Path] | None = None) -> History:
    """Read every result in `folder`. What is broken is named through `warn`, listed in `problems` and left out.

    Commits are in git's order if `repo` holds them, else by date. Of several repositories, the first that holds any is
    used. Nothing is fetched.
    """
    return read_files(folder, result_files(folder), warn, [repo] if isinstance(repo, Path) else repo or [])


def result_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise KernelwatchError(f"{folder} is not a folder of asv results")
    files = sorted(path for path in folder.glob("*/*.json") if path.name != "machine.json")
    if not files:
        raise KernelwatchError(f"{folder} holds no asv results (MACHINE/COMMIT-ENV.json)")
    return files


def read_files(folder: Path, paths: Iterable[Path], warn: Warn, repos: Sequence[Path] = ()) -> History:
    problems = []

    def note(path: Path, reason: str, message: str) -> None:
        problems.append(Problem(path, reason))
        warn(message)

    catalog, files = Catalog(), {}
    for path in paths:
        try:
            files[path] = _named(parse_result(read_bytes(path), catalog), path)
        except Unreadable as reason:
            note(path, str(reason), f"skipped {path}: {reason}")
            continue
        for fault in files[path].header.faults:
            note(path, fault, f"in {path}, {fault}")
    if not any(len(file.value) for file in files.values()):
        raise KernelwatchError(f"{folder} holds no readable results")
    benchmarks, listing = {}, folder / "benchmarks.json"
    try:
        benchmarks = read_benchmarks(listing)
    except Unreadable as reason:
        note(listing, str(reason), f"units are taken from the benchmarks' names, as {listing} cannot be read: {reason}")

    dates: dict[str, int | None] = {}
    for file in files.values():
        known = (date for date in (dates.get(file.header.commit), file.header.date) if date is not None)
        dates[file.header.commit] = min(known, default=None)
    ordered, repo = order_commits(dates, repos)
    commits = pd.DataFrame(ordered).assign(date=_times([one.date for one in ordered]))
    places = {one.commit: place for place, one in enumerate(ordered)}

    def rank(path: Path) -> tuple[int, str, str, int]:
        header = files[path].header
        return places[header.commit], header.machine, header.env, header.measured or 0

    in_order = sorted(files, key=rank)
    headers = [files[path].header for path in in_order]
    runs = {
        "machine": [header.machine for header in headers],
        "env": [header.env for header in headers],
        "place": np.array([places[header.commit] for header in headers], np.int32),
        "path": in_order,
        "measured": _times([header.measured for header in headers]),
        "toolchain": [header.toolchain for header in headers],
    }
    series, points = gather([files[path] for path in in_order], catalog.entries, benchmarks)
    return History(folder, commits, pd.DataFrame(runs), series, points, benchmarks, problems, repo)


def _named(file: ResultFile, path: Path) -> ResultFile:
    """The path supplies the machine and the environment only where the file itself names none."""
    machine = file.header.machine or as_text(path.parent.name)
    env = file.header.env or as_text(path.stem.partition("-")[2])
    return replace(file, header=file.header._replace(machine=machine, env=env))


def _times(milliseconds: list[int | None]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.array(milliseconds, "datetime64[ms]"), tz="UTC")
