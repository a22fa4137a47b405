"""Adds imported runs to an asv results folder."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.asv_file import Catalog, Unreadable, parse_result, read_bytes
from kernelwatch.results.digest import digest
from kernelwatch.results.folder import MACHINE
from kernelwatch.results.imported_runs import (
    ImportedRun,
    Origin,
    Place,
    is_earlier_import,
    is_edited,
    place_of,
    recurring,
    values_of,
    with_run,
)
from kernelwatch.results.open_result import OpenResult
from kernelwatch.results.register import (
    merged,
    read_register,
    register_of,
    with_directions,
    without_series,
)
from kernelwatch.results.store import (
    Run,
    check_commit,
    description_files,
    machine_text,
    open_run,
    result_path,
    write_texts,
    writing,
)
from kernelwatch.series import Series


@dataclass(frozen=True)
class Imported:
    run: Run
    readings: Sequence[Reading]
    versions: Mapping[str, str] = field(default_factory=dict)
    """By benchmark, if the values came from asv."""
    workloads: Mapping[Series, str] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    content: str = ""
    """As in an `ImportedRun`. By default it is known by its values."""
    knows_machine: bool = True
    """If not, another run at its commit may be another machine's, and is not pooled with it."""


@dataclass(frozen=True)
class ImportOutcome:
    changed_files: int
    already_measured: int
    """How many readings were left out, as their series was measured here at their commit."""


def store_imported(results: Path, imports: Sequence[Imported], again: bool = False) -> ImportOutcome:
    """All are checked before any is written. Different files' readings of one series at one commit are pooled.

    With `again`, they replace what the same files have stored at their commits.
    """
    by_path: dict[Path, list[Imported]] = {}
    for one in sorted(imports, key=lambda one: (one.run.date, one.run.commit, sorted(one.run.machine.items()))):
        by_path.setdefault(result_path(results, one.run), []).append(one)
    new = register_of((reading.series for one in imports for reading in one.readings), "")
    versions = {name: version for own in by_path.values() for one in own for name, version in one.versions.items()}
    new |= {name: msgspec.structs.replace(new[name], version=version) for name, version in versions.items()}
    with writing(results):
        files = {path: open_run(path, own[0].run) for path, own in by_path.items()}
        runs = {path: _runs(files[path], own) for path, own in by_path.items()}
        register = read_register(results)
        changed = {path for path, own in runs.items() if own}
        if again:
            forgotten = _forget(results, files, runs)
            changed |= forgotten.keys()
            if places := set[Place]().union(*forgotten.values()):
                register = without_series(register, places - _places_in(results, files))
            register = with_directions(register, new)
        advice = "; to correct an import, import all of its files with --again"
        descriptions = description_files(results, merged(register, new, advice), new)
        edited = _edited(files, runs)
        for path, own in by_path.items():
            _pool(files[path], own, runs[path], edited)
            if runs[path] and not path.with_name(MACHINE).exists():
                descriptions[path.with_name(MACHINE)] = machine_text(own[0].run.machine)
        given = ((path, one.series) for path, own in by_path.items() for each in own for one in each.readings)
        left_out = sum(files[path].is_measured(*place_of(series)) for path, series in given)
        texts = {path: files[path].text() for path in sorted(changed) if files[path].places}
        written = write_texts(descriptions | texts) if texts else 0
        emptied = changed - texts.keys()
        for path in emptied:
            _remove(path)
        return ImportOutcome(written + len(emptied), left_out)


def _runs(file: OpenResult, imports: Sequence[Imported]) -> dict[Origin, ImportedRun]:
    """One for each imported file, without what was measured here, which is never changed."""
    by_origin: dict[Origin, list[Imported]] = {}
    for one in imports:
        check_commit(file, one.run)
        by_origin.setdefault(one.origin, []).append(one)
    runs = {}
    for origin, own in sorted(by_origin.items(), key=lambda item: item[0].file):
        values = values_of(reading for one in own for reading in one.readings)
        content = digest([one.content or values for one in own])
        if new := {place: value for place, value in values.items() if not file.is_measured(*place)}:
            runs[origin] = ImportedRun(origin.file, origin.options, content, new)
    return runs


def _edited(files: Mapping[Path, OpenResult], runs: Mapping[Path, Mapping[Origin, ImportedRun]]) -> set[Origin]:
    """A table's rows at other commits also show that it is the one that was imported before."""
    counts, by_origin = Counter[Origin](), dict[Origin, list[ImportedRun]]()
    for path, own in runs.items():
        for origin, run in own.items():
            counts[origin] += recurring(files[path].imported, run)
            by_origin.setdefault(origin, []).append(run)
    return {origin for origin, own in by_origin.items() if is_edited(origin.kind, counts[origin], own)}


def _pool(
    file: OpenResult, imports: Sequence[Imported], runs: Mapping[Origin, ImportedRun], edited: set[Origin]
) -> None:
    header = file.header
    for run in () if file.has_measured else (one.run for one in imports):
        # Where runs differ, the choice must not depend on their order.
        params = header["params"]
        params |= {name: max(value, params.get(name, value)) for name, value in run.machine.items()}
        header["python"] = params.get("python", "")
        header["commit_hash"] = max(header["commit_hash"], run.commit)
        header["date"] = min(header["date"], run.date)
    stored, unnamed = file.imported, {one.origin for one in imports if not one.knows_machine}
    for origin, new in runs.items():
        stored = with_run(stored, new, origin, header["commit_hash"], origin in edited, origin not in unnamed)
    file.set_imported(stored)
    for one in imports:
        for series in (reading.series for reading in one.readings if not file.is_measured(*place_of(reading.series))):
            if series.benchmark in one.versions:
                file.set_version(series.benchmark, one.versions[series.benchmark])
            if workload := one.workloads.get(series):
                file.set_workload(place_of(series), workload)


def _forget(
    results: Path, files: dict[Path, OpenResult], runs: Mapping[Path, Mapping[Origin, ImportedRun]]
) -> dict[Path, set[Place]]:
    """Takes out the earlier imports of these runs, and gives their series. `files` gains those that it opens.

    On another machine or in another environment, a file's name may have been reused, so its content must agree too.
    """
    by_commit: dict[str, list[Path]] = {}
    for path in {*runs, *results.glob("*/*-*.json")}:
        by_commit.setdefault(path.name.partition("-")[0], []).append(path)
    forgotten: dict[Path, set[Place]] = {}
    for path, own in runs.items():
        same = {(new.file, new.content) for new in own.values()}
        for other in by_commit[path.name.partition("-")[0]]:
            try:
                file = files.get(other) or OpenResult(other)
            except KernelwatchError:
                continue  # No import has written to a file that it cannot open.
            here = own.values() if other == path else ()
            earlier = [
                old
                for old in file.imported
                if (old.file, old.content) in same or any(is_earlier_import(old, new) for new in here)
            ]
            if earlier:
                files[other] = file
                file.set_imported([old for old in file.imported if old not in earlier])
                forgotten.setdefault(other, set()).update(place for old in earlier for place in old.values)
    return forgotten


def _places_in(results: Path, files: Mapping[Path, OpenResult]) -> set[Place]:
    """The series that have a result, where `files` stand for those on disk."""
    catalog = Catalog()
    for path in set(results.rglob("*-*.json")) - files.keys():
        with suppress(Unreadable):
            parse_result(read_bytes(path), catalog)
    on_disk = {(one.benchmark, ", ".join(cell)) for one in catalog.entries for cell in itertools.product(*one.axes)}
    return on_disk.union(*(file.places for file in files.values()))


def _remove(path: Path) -> None:
    """With its machine, if that has no other result."""
    path.unlink()
    if list(path.parent.iterdir()) == [path.with_name(MACHINE)]:
        path.with_name(MACHINE).unlink()
        path.parent.rmdir()
