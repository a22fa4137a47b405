"""What only a benchmark's own page needs: its source, and its series' segments, kernels and diffs of generated code."""

from typing import Any

import numpy as np

from kernelwatch_dashboard import tiles
from kernelwatch_dashboard.chunks import add_chunk, table
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.machine_envs import MachineEnv


class BenchmarkData:
    def __init__(self, data: DashboardData) -> None:
        self._data = data
        tables = {"segments": data.bands, "diffs": data.kernels.diffs(), "kernels": data.kernels.launched()}
        # Arrays, as a large history has hundreds of chunks and pandas would be slow to select each one's rows.
        self._tables = {
            title: {str(name): column.to_numpy() for name, column in rows.items()}
            for title, rows in tables.items()
            if len(rows)
        }

    def add_chunks(self, site: Site, machine_env: MachineEnv) -> list[str]:
        """One for each row of tiles. Returns their names."""
        described, benchmarks = self._data.history.benchmarks, self._data.history.series["benchmark"].array
        chunks = []
        for series in tiles.tile_rows(machine_env):
            names = sorted(described.keys() & set(benchmarks[series]))
            document: dict[str, Any] = {"code": [[name, described[name].code] for name in names]}
            for title, columns in self._tables.items():
                inside = np.flatnonzero(np.isin(columns["series"], series))
                kept = {name: column[inside] for name, column in columns.items()}
                kept["seriesIndex"] = self._data.machine_envs.series_index[kept.pop("series")]
                document[title] = table(kept)
            chunks.append(add_chunk(site, document))
        return chunks
