"""Finds and parses the files of an asv results folder. A broken file gets a warning and is skipped."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import ResultFile, Unreadable, as_text
from kernelwatch.results.described import LISTING as LISTING
from kernelwatch.results.described import Benchmark, read_benchmarks
from kernelwatch.results.register import REGISTER, read_register, with_registered

MOST_VALUES = 50_000_000
_MOST_DEPTH = 3
MACHINE = "machine.json"

Warn = Callable[[str], None]
Parse = Callable[[Path], ResultFile]


class Problem(NamedTuple):
    path: Path
    reason: str


@dataclass
class Folder:
    path: Path
    warn: Warn
    problems: list[Problem] = field(default_factory=list)

    def result_paths(self) -> list[Path]:
        if not os.path.isdir(self.path):
            raise KernelwatchError(f"{self.path} is not a folder of asv results")
        paths = sorted(self._walk(self.path, 0))
        if not paths:
            raise KernelwatchError(f"{self.path} holds no asv results (MACHINE/COMMIT-ENV.json)")
        return paths

    def results(self, paths: list[Path], parse: Parse) -> Iterator[tuple[Path, ResultFile]]:
        """Those of `paths` that can be read. It is an error if they hold no value at all."""
        values = 0
        for path in paths:
            try:
                file = parse(path)
            except Unreadable as reason:
                self._skip(path, str(reason))
                continue
            for fault in file.header.faults:
                self._report(path, fault, f"in {path}, {fault}")
            values += len(file.value)
            if values > MOST_VALUES:
                raise KernelwatchError(f"{self.path} holds more than the limit of {MOST_VALUES:,} values")
            yield path, _with_names(file, path)
        if not values:
            raise KernelwatchError(f"{self.path} holds no readable results")

    def benchmarks(self, result: Path) -> dict[str, Benchmark]:
        """From the `benchmarks.json` in this folder, or else the one beside the machine folder that holds `result`."""
        candidates = [self.path / LISTING, result.parent.resolve().parent / LISTING]
        path = next(filter(os.path.exists, candidates), candidates[0])
        top = next((one.parent for one in candidates if os.path.exists(one.with_name(REGISTER))), self.path)
        return with_registered(self._listed(path), read_register(top))

    def _listed(self, path: Path) -> dict[str, Benchmark]:
        try:
            return read_benchmarks(path)
        except Unreadable as reason:
            message = f"units are taken from benchmarks' names, as {path} cannot be read: {reason}"
            self._report(path, str(reason), message)
            return {}

    def _walk(self, folder: Path, depth: int) -> Iterator[Path]:
        """A machine's folder is one directly below the top, or any other that has a `machine.json`."""
        try:
            with os.scandir(folder) as entries:
                children = {entry.name: entry.is_dir() for entry in entries}
        except OSError as error:
            self._skip(folder, str(error.strerror))
            return
        holds_results = depth == 1 or MACHINE in children
        may_hold_machines = depth == 0 or (depth < _MOST_DEPTH and MACHINE not in children)
        for name, is_folder in children.items():
            if is_folder and may_hold_machines and not name.startswith("."):
                yield from self._walk(folder / name, depth + 1)
            elif not is_folder and holds_results and _is_result(name):
                yield folder / name

    def _skip(self, path: Path, reason: str) -> None:
        self._report(path, reason, f"skipped {path}: {reason}")

    def _report(self, path: Path, reason: str, message: str) -> None:
        self.problems.append(Problem(path, reason))
        self.warn(as_text(message))


def _is_result(name: str) -> bool:
    """macOS leaves a `._NAME` of its own beside each file that it copies."""
    return name.lower().endswith(".json") and name.lower() not in (MACHINE, LISTING) and not name.startswith("._")


def _with_names(file: ResultFile, path: Path) -> ResultFile:
    """The path supplies the machine and the environment only where the file itself names none."""
    machine = file.header.machine or as_text(path.absolute().parent.name)
    env = file.header.env or as_text(path.stem.partition("-")[2])
    return file._replace(header=file.header._replace(machine=machine, env=env))
