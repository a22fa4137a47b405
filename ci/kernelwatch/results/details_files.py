"""The details files of a history's runs, each read when it is needed."""

from functools import lru_cache

import numpy as np

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.details import SUFFIX, Details, read_details
from kernelwatch.results.folder import Warn
from kernelwatch.results.history import History


class DetailsFiles:
    def __init__(self, history: History, warn: Warn) -> None:
        self._warn = warn
        self._names = history.series["name"].to_numpy()
        self._paths = [path and path.with_suffix(SUFFIX) for path in history.runs["path"]]
        self.present = np.array([bool(path and path.is_file()) for path in self._paths], bool)
        """For each run, whether it has one that is not known to be broken."""
        # They hold generated source, so those of a long history would not fit in memory.
        self._of_run = lru_cache(maxsize=128)(self._read)

    def details(self, series: int, run: int) -> Details | None:
        return self._of_run(int(run)).get(self._names[series]) if self.present[run] else None

    def _read(self, run: int) -> dict[str, Details]:
        try:
            return read_details(self._paths[run])
        except KernelwatchError as error:
            self.present[run] = False
            self._warn(f"{error}; its fingerprints are left out")
            return {}
