"""What the side files add: each series' work and roofline, its kernels, and how they changed."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import same_launches, source_diff
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History
from kernelwatch.results.side_files import SideFiles

_WORK = ["series", "bytes", "flops", "peakBytes", "peakFlops", "dtype", "timer", "cached"]
_KERNELS = ["series", "name", "kind", "launches", "registers", "spilled", "loads", "widest", "source"]
_DIFFS = ["series", "place", "diff"]


class Kernels:
    def __init__(self, history: History, tracks: Tracks, side_files: SideFiles) -> None:
        self._tracks, self._side_files = tracks, side_files
        self._timed = (history.series["unit"] == "seconds").to_numpy()
        runs = tracks.run[tracks.rows.stops - 1]
        latest = ((int(tracks.ids[row]), side_files.details(tracks.ids[row], runs[row])) for row in np.argsort(runs))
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

    def launched(self) -> pd.DataFrame:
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
        moves = changes[["place", "before", "series"]].to_numpy().tolist() if self._side_files.present.any() else []
        for place, before, series in sorted(moves):
            row = np.searchsorted(tracks.ids, series)
            start, stop = tracks.rows.starts[row], tracks.rows.stops[row]
            runs = tracks.run[start + np.searchsorted(tracks.place[start:stop], [before, place])]
            sides = (self._side_files.details(series, run) for run in runs)
            old, new = (details and details.fingerprint for details in sides)
            if old and new and not same_launches(old, new) and (diff := source_diff(old, new)):
                rows.append((series, place, diff))
        return pd.DataFrame(rows, columns=_DIFFS).astype({"series": int, "place": int})
