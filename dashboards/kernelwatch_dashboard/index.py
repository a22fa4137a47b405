"""The site's data: the index, which every page loads, and the shards that it names. `scripts/model.js` reads it."""

import os
from itertools import count

import numpy as np
import pandas as pd

from kernelwatch.analysis.events import STATES
from kernelwatch_dashboard import tiles
from kernelwatch_dashboard.figures import Drawn
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.notes import add_notes, gather_notes
from kernelwatch_dashboard.shards import add_shard, table
from kernelwatch_dashboard.study import Study
from kernelwatch_dashboard.summary import sparklines
from kernelwatch_dashboard.testbeds import toolchains
from kernelwatch_dashboard.trends import suite_trends

_SHORTEST_HASH = 8
_CHANGES = "series event kind points place before old new ratio low high cost direction source reason state"


def add_data(site: Site, study: Study, drawn: Drawn) -> str:
    """Returns the name of the index."""
    history, findings = study.history, study.findings
    notes = gather_notes(study)
    testbeds = [
        {
            "machine": testbed.machine,
            "env": testbed.env,
            "health": study.testbeds.health(testbed),
            "places": testbed.places.astype(np.int32),
            "toolchains": toolchains(history, testbed),
            "tiles": tiles.add_tiles(site, history, study.testbeds, testbed),
            "notes": add_notes(site, study, testbed, notes),
            "figure": drawn.rooflines.get(testbed.label),
        }
        for testbed in study.testbeds
    ]
    suites = pd.Series(study.benchmarks["suite"].to_numpy()[study.series["benchmark"]])
    index = {
        "project": study.name,
        "commitUrl": study.commit_url,
        "hashLength": _hash_length(history.commits["commit"].tolist()),
        "statuses": history.points["status"].cat.categories.tolist(),
        "states": STATES,
        "tile": {"series": tiles.SERIES, "runs": tiles.RUNS},
        "commits": table(history.commits),
        "testbeds": testbeds,
        "benchmarks": table({str(name): column.tolist() for name, column in study.benchmarks.items()}),
        "series": table(study.series),
        "sparks": sparklines(study.tracks, len(history.series)).ravel(),
        "work": table(study.work),
        "changes": table(findings.changes[_CHANGES.split()].assign(excuse=findings.changes["accepted_reason"])),
        "events": table(findings.events.drop(columns=["worst", "count", "ratio"])),
        "trends": suite_trends(history, study.tracks, findings.changes, suites, ~study.series["peer"].to_numpy()),
        "figures": drawn.histories,
        "problems": [[os.path.relpath(path, history.folder), reason] for path, reason in history.problems],
    }
    return add_shard(site, index)


def _hash_length(hashes: list[str]) -> int:
    """The fewest characters that tell all commits apart."""
    return next(size for size in count(_SHORTEST_HASH) if len({one[:size] for one in hashes}) == len(hashes))
