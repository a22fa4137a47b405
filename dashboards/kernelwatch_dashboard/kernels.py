"""What the side files add: each series' work and roofline, its kernels, and how they changed."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import same_launches, source_diff
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.errors import KernelwatchError
from kernelwatch.results.details import SUFFIX, Details, read_details
from kernelwatch.results.history import History

_WORK = ["series", "bytes", "flops", "peakBytes", "peakFlops", "dtype", "timer", "cached"]
_KERNELS = ["series", "name", "kind", "launches", "registers", "spilled", "loads", "widest", "source"]
_DIFFS = ["series", "place", "diff"]


class SideFiles:
    def __init__(self, history: History, tracks: Tracks, warn: Callable[[str], None]) -> None:
        self._tracks, self._warn = tracks, warn
        self._names = history.series["name"].to_numpy()
        self._timed = (history.series["unit"] == "seconds").to_numpy()
        self._paths = [path.with_suffix(SUFFIX) for path in history.runs["path"]]
        self._readable = np.array([path.is_file() for path in self._paths], bool)
        # They hold generated source, and a long history's would not fit in memory.
        self._read = lru_cache(maxsize=8)(self._read_run)
        runs = tracks.run[tracks.rows.stops - 1]
        latest = ((int(tracks.ids[row]), self._details(tracks.ids[row], runs[row])) for row in np.argsort(runs))
        self._latest = {series: details for series, details in latest if details}

    def work(self) -> pd.DataFrame:
        """That of each timed series' latest result."""
        rows = [
            (series, one.bytes, one.flops, one.peak_bytes, one.peak_flops, one.dtype, one.timer, one.cached)
            for series, one in sorted(self._latest.items())
            if self._timed[series]
        ]
        table = pd.DataFrame(rows, columns=_WORK).astype({"series": int, "dtype": str, "timer": str, "cached": bool})
        return table.assign(**{name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in _WORK[1:5]})

    def kernels(self) -> pd.DataFrame:
        """Those of each series' latest result, in the order first launched."""
        rows = []
        for series, details in sorted(self._latest.items()):
            launched = [launch.kernel for launch in details.fingerprint.launches] if details.fingerprint else []
            for one in dict.fromkeys(launched):
                figures = launched.count(one), one.registers, one.spilled, len(one.loads), max(one.loads, default=0)
                rows.append((series, one.name, one.kind, *figures, one.source))
        return pd.DataFrame(rows, columns=_KERNELS).astype({"series": int})

    def diffs(self, changes: pd.DataFrame) -> pd.DataFrame:
        """A row for each change at which the generated code is known to differ."""
        rows, tracks = [], self._tracks
        moves = changes[["place", "before", "series"]].to_numpy().tolist() if self._readable.any() else []
        for place, before, series in sorted(moves):
            row = np.searchsorted(tracks.ids, series)
            start, stop = tracks.rows.starts[row], tracks.rows.stops[row]
            runs = tracks.run[start + np.searchsorted(tracks.place[start:stop], [before, place])]
            old, new = (details and details.fingerprint for details in (self._details(series, run) for run in runs))
            if old and new and not same_launches(old, new) and (diff := source_diff(old, new)):
                rows.append((series, place, diff))
        return pd.DataFrame(rows, columns=_DIFFS).astype({"series": int, "place": int})

    def _details(self, series: int, run: int) -> Details | None:
        return self._read(int(run)).get(self._names[series]) if self._readable[run] else None

    def _read_run(self, run: int) -> dict[str, Details]:
        try:
            return read_details(self._paths[run])
        except KernelwatchError as error:
            self._readable[run] = False
            self._warn(f"{error}; its fingerprints are left out")
            return {}
