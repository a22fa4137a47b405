"""What the details files add: each series' bytes, FLOPs and roofline, its kernels, and how they changed."""

from collections import Counter

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import same_launches, source_diff
from kernelwatch.analysis.findings import Findings
from kernelwatch.results.history import History

_WORK = ["series", "bytes", "flops", "peakBytes", "peakFlops", "dtype", "timer", "cached"]
_KERNELS = ["series", "name", "kind", "launches", "registers", "spilled", "loads", "widest", "source"]


class Kernels:
    def __init__(self, history: History, findings: Findings) -> None:
        self._findings = findings
        observations = findings.observations
        last = observations.rows.stops - 1
        # Run by run, so that each details file is read once.
        rows = np.argsort(observations.run[last])
        latest = {int(observations.series[row]): findings.metadata.details(last[row]) for row in rows}
        self._latest = {series: details for series, details in sorted(latest.items()) if details}
        is_time = (history.series["unit"] == "seconds").to_numpy()
        work = [
            (series, one.bytes, one.flops, one.peak_bytes, one.peak_flops, one.dtype, one.timer, one.cached)
            for series, one in self._latest.items()
            if is_time[series]
        ]
        types = dict(zip(_WORK, [int, float, float, float, float, str, str, bool], strict=True))
        self.work = pd.DataFrame(work, columns=_WORK).astype(types)
        """A row for the latest result of each series of times."""

    def launched(self) -> pd.DataFrame:
        """The kernels of each series' latest result, in the order of their first launch."""
        rows = []
        for series, details in self._latest.items():
            launches = details.fingerprint.launches if details.fingerprint else ()
            for one, count in Counter(launch.kernel for launch in launches).items():
                loads = len(one.loads), max(one.loads, default=0)
                rows.append((series, one.name, one.kind, count, one.registers, one.spilled, *loads, one.source))
        return pd.DataFrame(rows, columns=_KERNELS).astype({"series": int})

    def diffs(self) -> pd.DataFrame:
        """A row for each change at which the generated code is known to differ."""
        rows, observations, metadata = [], self._findings.observations, self._findings.metadata
        moves = self._findings.changes.query("kind != 'failure'")
        changes = moves[["commit_index", "before", "series"]].to_numpy().tolist()
        for after, before, series in sorted(changes) if metadata.has_details.any() else []:
            points = observations.points_of(series)
            old, new = points.start + np.searchsorted(observations.commit_index[points], [before, after])
            pair = metadata.fingerprints(old, new)
            if pair and not same_launches(*pair) and (diff := source_diff(*pair)):
                rows.append((series, after, diff))
        return pd.DataFrame(rows, columns=["series", "commitIndex", "diff"]).astype({"series": int, "commitIndex": int})
