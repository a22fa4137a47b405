"""The folder in which a `setup_cache` ran, and in which its benchmarks run."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from kernelwatch.gate.faults import Fault

_TRIES = 4


class SetupCaches:
    """One side's, each under a key that its benchmarks share."""

    def __init__(self) -> None:
        self._found: dict[str, _Cache | Fault] = {}
        self._faults: Counter[str] = Counter()

    def __contains__(self, key: str) -> bool:
        return key in self._found

    def add(self, key: str, filled: Path) -> None:
        self._found[key] = _Cache(filled)

    def folder(self, key: str, fill: Callable[[], Path]) -> Path:
        """`fill` runs the `setup_cache` in a new folder."""
        if key not in self._found:
            try:
                self.add(key, fill())
            except Fault as fault:
                self._found[key] = fault
        found = self._found[key]
        if isinstance(found, Fault):
            self._faults[key] += 1
            if found.observation.symptom != "timeout" and self._faults[key] < _TRIES:
                del self._found[key]  # A benchmark that is tried again gets another try of this too.
            raise found
        return found.restored()


class _Cache:
    """Each process finds the folder as `setup_cache` left it. Otherwise one's files could save the next work."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._original = folder, folder.with_suffix(".original")
        shutil.copytree(folder, self._original, symlinks=True, copy_function=_copy)
        self._state = self._snapshot()

    def restored(self) -> Path:
        # In the same place, as the cache may hold the paths of its files.
        if self._snapshot() != self._state:
            shutil.rmtree(self._folder, ignore_errors=True)
            shutil.copytree(self._original, self._folder, symlinks=True, copy_function=_copy, dirs_exist_ok=True)
            self._state = self._snapshot()
        return self._folder

    def _snapshot(self) -> dict[Path, tuple[int, int]]:
        states = {path: path.lstat() for path in self._folder.rglob("*")}
        return {path: (state.st_size, state.st_mtime_ns) for path, state in states.items()}


def _copy(source: str, destination: str) -> None:
    if os.path.isfile(source):  # A socket or a pipe cannot be copied.
        shutil.copy2(source, destination)
