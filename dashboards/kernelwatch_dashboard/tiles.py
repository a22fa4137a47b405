"""Every measured value, in a grid of chunks called tiles. A new commit changes only the last column of tiles."""

import math
import zlib

import numpy as np

from kernelwatch.analysis.ragged import Ints, Rows, slices
from kernelwatch.results.history import History
from kernelwatch_dashboard.chunks import add_chunk, table
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.machine_envs import MachineEnv, MachineEnvs

# The size of a tile; each must fit a byte. A benchmark's page loads a row of tiles, and a comparison two columns.
SERIES, RUNS = 128, 64


def tile_rows(machine_env: MachineEnv) -> list[Ints]:
    """The series in each row of tiles."""
    return [machine_env.series[start : start + SERIES] for start in range(0, len(machine_env.series), SERIES)]


def add_tiles(site: Site, history: History, machine_envs: MachineEnvs, machine_env: MachineEnv) -> list[list[str]]:
    """Returns the chunks' names by row and column. A tile without a value has an empty name."""
    points, versions = history.points, history.points["version"].cat
    # A checksum, unlike a category's code, does not depend on what other versions there are. Unknown is 0.
    checksums = np.array([zlib.crc32(version.encode()) for version in versions.categories], np.uint32)
    version, status = versions.codes.to_numpy(), points["status"].cat.codes.to_numpy()
    run, value, low, high = (points[name].to_numpy() for name in ("run", "value", "low", "high"))
    grid = []
    for series in tile_rows(machine_env):
        rows, index = slices(machine_envs.points.starts[series], machine_envs.points.stops[series])
        column, run_in_tile = np.divmod(machine_envs.run_index[run[index]], RUNS)
        by_column = np.argsort(column, kind="stable")
        names = ["" for _ in range(math.ceil(len(machine_env.runs) / RUNS))]
        for members in np.split(by_column, Rows.of_equal(column[by_column]).starts[1:]):
            at = index[members]
            tile = {
                "series": rows.row[members].astype(np.uint8),
                "run": run_in_tile[members].astype(np.uint8),
                "status": status[at].astype(np.uint8),
                "version": checksums[version[at]],
                "value": value[at],
                "low": low[at],
                "high": high[at],
            }
            names[column[members[0]]] = add_chunk(site, table(tile))
        grid.append(names)
    return grid
