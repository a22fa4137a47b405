"""Every value, in tiles of some series by some runs. A new commit changes only the last column of tiles."""

import zlib

import numpy as np

from kernelwatch.analysis.ragged import Rows, windows
from kernelwatch.results.history import History
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.shards import add_shard, table
from kernelwatch_dashboard.testbeds import Testbed, Testbeds

# A benchmark's page loads a row of tiles and a comparison two columns. Neither may exceed the range of a byte.
SERIES, RUNS = 128, 64


def add_tiles(site: Site, history: History, testbeds: Testbeds, testbed: Testbed) -> list[list[str]]:
    """Returns the shards' names by row and column. A tile without a point has none."""
    points, rows = history.points, testbeds.points
    versions = points["version"].cat
    # A checksum, unlike a category's code, does not depend on what other versions there are. Unknown is 0.
    checksums = np.array([zlib.crc32(version.encode()) for version in versions.categories], np.uint32)
    version, status = versions.codes.to_numpy(), points["status"].cat.codes.to_numpy()
    run, numbers = points["run"].to_numpy(), {name: points[name].to_numpy() for name in ("value", "low", "high")}
    grid = []
    for start in range(0, len(testbed.series), SERIES):
        series = testbed.series[start : start + SERIES]
        ranks, index = windows(rows.starts[series], rows.stops[series])
        column, turn = np.divmod(testbeds.turn[run[index]], RUNS)
        order = np.argsort(column, kind="stable")
        tiles, names = Rows.of_equal(column[order]), [""] * -(-len(testbed.runs) // RUNS)
        for members in np.split(order, tiles.starts[1:]):
            at = index[members]
            tile = {
                "rank": ranks.row[members].astype(np.uint8),
                "turn": turn[members].astype(np.uint8),
                "status": status[at].astype(np.uint8),
                "version": checksums[version[at]],
            }
            names[column[members[0]]] = add_shard(site, table(tile | {name: one[at] for name, one in numbers.items()}))
        grid.append(names)
    return grid
