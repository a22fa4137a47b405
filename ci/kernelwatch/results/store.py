"""Adds what commands measured to an asv results folder. Imports write to it by the same steps."""

import glob
import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.git_command import ask_git
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.asv_file import Catalog, Header, Unreadable, parse_result, read_bytes
from kernelwatch.results.atomic import sole_writer, write_if_changed
from kernelwatch.results.described import read_benchmarks
from kernelwatch.results.details import SUFFIX, Details, details_text, read_details
from kernelwatch.results.folder import LISTING, MACHINE
from kernelwatch.results.imported_runs import place_of
from kernelwatch.results.open_result import OpenResult
from kernelwatch.results.register import (
    Register,
    check_alike,
    description_texts,
    merged,
    read_register,
    read_suite,
    register_of,
)
from kernelwatch.series import Series

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")
_LONG_ENVIRONMENT = 128
"""From this length on, asv puts a hash of the name in the file's name."""
_LONGEST_MACHINE = 200


@dataclass(frozen=True)
class Run:
    machine: Mapping[str, str]
    """asv's machine fields. `machine` is its name."""
    env: str
    commit: str
    date: int
    """The commit's, in milliseconds since 1970."""
    source: str
    """A command's key, or empty for an import."""


def store_readings(
    results: Path,
    run: Run,
    readings: Sequence[Reading],
    details: Mapping[str, Details] = {},
    complete: bool = True,
    workloads: Mapping[str, str] = {},
) -> bool:
    """Returns whether anything changed. A command's readings replace what their series had at this commit.

    A command that is not `complete` broke off, so the series that it gave last time and lacks now have failed.
    `details` and `workloads` are by the series' names.
    """
    for name, count in Counter(reading.series.name for reading in readings).items():
        if count > 1:
            raise KernelwatchError(f"{run.source} gave {count} results for {name}")
    path, new = result_path(results, run), register_of((reading.series for reading in readings), run.source)
    with writing(results):
        texts = description_files(results, merged(new, read_register(results)), new)
        file, now = open_run(path, run), round(time.time() * 1000)
        file.header["params"] |= run.machine
        given = {place_of(reading.series) for reading in readings}
        for reading in readings:
            file.replace(reading, now, workloads.get(reading.series.name, ""))
        if not complete:
            lacking = _latest_series(path, run) - given
            for name, key in lacking:
                if not file.has(name, key):
                    file.replace(Reading(Series(name, (key,)), failure="the command broke off"), now)
            given |= lacking | file.series_of(run.source)
        file.note_source(run.source, given, complete)
        texts[path.with_name(MACHINE)] = machine_text(run.machine)
        texts |= _details(path.with_suffix(SUFFIX), readings, details)
        return bool(write_texts(texts | {path: file.text()}))


def other_sources(results: Path, run: Run) -> dict[str, str]:
    """By series, the other command that has given it in this run's file."""
    file = open_run(result_path(results, run), run)
    others = (source for source in file.section.sources if source != run.source)
    return {Series(name, (key,) if key else ()).name: one for one in others for name, key in file.series_of(one)}


def measured_sources(results: Path, machine: str | None, env: str, commit: str) -> set[str]:
    """The commands that ran to their end at this commit. Without a `machine`, on any."""
    # The results branch adds to the name of a commit's second result.
    pattern = f"{glob.escape(machine) if machine else '*'}/{glob.escape(_stem(commit, env))}*.json"
    headers = (header for _, header in _headers(results.glob(pattern), env))
    return {source for header in headers if _is_same_commit(header.commit, commit) for source in header.sources}


@contextmanager
def writing(results: Path) -> Iterator[None]:
    try:
        results.mkdir(parents=True, exist_ok=True)
        is_new = all(path.name.startswith(".") and path.name != ".git" for path in results.iterdir())
        if is_new and ask_git(results, "rev-parse", "--show-toplevel"):
            write_if_changed(results / ".gitignore", "*\n")
        with sole_writer(results):
            yield
    except OSError as error:
        raise KernelwatchError(f"cannot write to {results}: {error.strerror or one_line(error)}") from error


def write_texts(texts: Mapping[Path, str]) -> int:
    """In order, so that no result is ever without the files that describe it."""
    return sum(write_if_changed(path, text) for path, text in texts.items())


def description_files(results: Path, register: Register, new: Register) -> dict[Path, str]:
    suite = read_suite(results)
    listed = read_benchmarks(results / LISTING) if suite else {}
    for name in suite.keys() & new.keys():
        check_alike(*(Series(name, (), one.unit, one.higher_is_better) for one in (listed[name], new[name])))
    return {results / name: text for name, text in description_texts(suite, register).items()}


def _details(path: Path, readings: Sequence[Reading], details: Mapping[str, Details]) -> dict[Path, str]:
    """A series that was measured again keeps none of its old details."""
    old, names = read_details(path), {reading.series.name for reading in readings}
    new = {name: one for name, one in old.items() if name not in names} | dict(details)
    if new == old:
        return {}
    return {path: details_text(new)}


def machine_text(machine: Mapping[str, str]) -> str:
    return json.dumps({**machine, "version": 1}, indent=4, sort_keys=True)


def open_run(path: Path, run: Run) -> OpenResult:
    file = OpenResult(path)
    python = run.machine.get("python", "")
    new = {"commit_hash": run.commit, "env_name": run.env, "date": run.date, "params": {}, "python": python}
    file.header = new | {"requirements": {}, "env_vars": {}, "durations": {}} | file.header
    check_commit(file, run)
    return file


def check_commit(file: OpenResult, run: Run) -> None:
    if not _is_same_commit(stored := file.header["commit_hash"], run.commit):
        raise KernelwatchError(f"the commits {stored} and {run.commit} would share {file.path}")


def _latest_series(path: Path, run: Run) -> set[tuple[str, str]]:
    """Those that the command gave at the newest other commit."""
    others = _headers((one for one in path.parent.glob("*-*.json") if one != path), run.env)
    for other, _ in sorted(others, key=lambda one: (one[1].date or 0, one[1].measured or 0, one[0]), reverse=True):
        with suppress(KernelwatchError):
            if series := OpenResult(other).series_of(run.source):
                return series
    return set()


def _headers(paths: Iterable[Path], env: str) -> Iterator[tuple[Path, Header]]:
    """Of the readable results in this environment."""
    catalog = Catalog()
    for path in paths:
        with suppress(Unreadable):
            header = parse_result(read_bytes(path), catalog).header
            if header.env == env:
                yield path, header


def result_path(results: Path, run: Run) -> Path:
    """Raises for a machine or an environment whose name no file can have."""
    machine = run.machine.get("machine", "")
    for kind, name in (("a machine", machine), ("an environment", run.env)):
        if not name or not name.isprintable() or name.startswith(".") or "/" in name:
            raise KernelwatchError(f"{name!r} cannot name {kind}, as it must be fit to be a file's name")
    if len(machine.encode()) > _LONGEST_MACHINE:
        raise KernelwatchError(f"the name of the machine {machine:.40}... is longer than {_LONGEST_MACHINE} bytes")
    return results / machine / f"{_stem(run.commit, run.env)}.json"


def _stem(commit: str, env: str) -> str:
    """A table may name a commit in any way, as in `release-1.0`, whose first eight letters would not be its own."""
    start = commit if _HASH.fullmatch(commit) else hashlib.sha256(commit.encode()).hexdigest()
    if len(env.encode()) >= _LONG_ENVIRONMENT:
        env = f"env-{hashlib.md5(env.encode(), usedforsecurity=False).hexdigest()}"
    return f"{start[:8]}-{env}"


def _is_same_commit(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
