"""The index: the chunk that every page loads, which names all other chunks. `scripts/model.js` reads it."""

import os
import re
from dataclasses import asdict
from itertools import count
from typing import Any

import numpy as np

from kernelwatch.analysis.states import STATES
from kernelwatch_dashboard import tiles
from kernelwatch_dashboard.benchmark_data import BenchmarkData
from kernelwatch_dashboard.chunks import add_chunk, table
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.figure_files import add_history_figures, add_roofline_figure
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.roofline import Roofline
from kernelwatch_dashboard.summary import sparklines
from kernelwatch_dashboard.trends import suite_trends

_SHORTEST_HASH = 8


def add_index(site: Site, data: DashboardData, arguments: list[str]) -> str:
    """Add the index, and the chunks and figures that it names. Returns the name of the index.

    `arguments` make a kernelwatch command read the same results.
    """
    history, findings, benchmark_data = data.history, data.findings, BenchmarkData(data)
    machine_envs = [
        {
            "machine": one.machine,
            "env": one.env,
            "label": one.short_label,
            "folders": one.folders,
            "health": data.machine_envs.health(one),
            "commitIndexes": one.commit_indexes.astype(np.int32),
            "toolchains": [{"runIndex": index, "facts": facts} for index, facts in one.toolchains.items()],
            "tiles": tiles.add_tiles(site, history, data.machine_envs, one),
            "benchmarkData": benchmark_data.add_chunks(site, one),
            "figure": add_roofline_figure(site, data, one),
            "roofline": _roofline(data.rooflines.get(number)),
        }
        for number, one in enumerate(data.machine_envs)
    ]
    index = {
        "project": data.name,
        "arguments": arguments,
        "commitUrl": data.commit_url,
        "hashLength": _hash_length(history.commits["commit"].tolist()),
        "statuses": history.points["status"].cat.categories.tolist(),
        "states": STATES,
        "tile": {"series": tiles.SERIES, "runs": tiles.RUNS},
        "commits": table(history.commits),
        "machineEnvs": machine_envs,
        "benchmarks": table({str(name): column.tolist() for name, column in data.benchmarks.items()}),
        "series": table(data.series),
        "sparks": sparklines(findings.observations, len(history.series)).ravel(),
        "work": table(data.work),
        "changes": table(findings.changes.drop(columns=["position", "earliest", "latest"]).rename(columns=_camel_case)),
        "events": table(findings.events.drop(columns=["worst", "count"]).rename(columns=_camel_case)),
        "trends": suite_trends(data),
        "figures": add_history_figures(site, data),
        "problems": [[os.path.relpath(path, history.folder), reason] for path, reason in history.problems],
    }
    return add_chunk(site, index)


def _roofline(roofline: Roofline | None) -> dict[str, Any] | None:
    return {_camel_case(name): value for name, value in asdict(roofline).items()} if roofline else None


def _camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def _hash_length(hashes: list[str]) -> int:
    """The fewest characters that tell all commits apart."""
    return next(size for size in count(_SHORTEST_HASH) if len({one[:size] for one in hashes}) == len(hashes))
