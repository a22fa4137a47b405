"""What only a benchmark's own page needs, in a shard for each row of tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch_dashboard import tiles
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.shards import add_shard, table
from kernelwatch_dashboard.study import Study
from kernelwatch_dashboard.testbeds import Testbed

Notes = dict[str, dict[str, NDArray[Any]]]
"""The columns of each table that has rows. One of them is `series`."""


def gather_notes(study: Study) -> Notes:
    tables = {
        "levels": study.findings.levels.rename(columns={"start": "first", "stop": "last"}),
        "diffs": study.kernels.diffs(study.findings.changes),
        "kernels": study.kernels.launched(),
    }
    filled = {title: rows for title, rows in tables.items() if len(rows)}
    return {title: {str(name): column.to_numpy() for name, column in rows.items()} for title, rows in filled.items()}


def add_notes(site: Site, study: Study, testbed: Testbed, notes: Notes) -> list[str]:
    """Returns the shards' names."""
    described, benchmarks = study.history.benchmarks, study.benchmarks["name"].to_numpy()
    shards = []
    for series in np.split(testbed.series, range(tiles.SERIES, len(testbed.series), tiles.SERIES)):
        names = benchmarks[np.unique(study.series["benchmark"].to_numpy()[series])]
        document: dict[str, Any] = {"code": [[name, described[name].code] for name in names if name in described]}
        for title, columns in notes.items():
            inside = np.flatnonzero(np.isin(columns["series"], series))
            kept = {name: column[inside] for name, column in columns.items()}
            kept["rank"] = study.testbeds.rank[kept.pop("series")]
            document[title] = table(kept)
        shards.append(add_shard(site, document))
    return shards
