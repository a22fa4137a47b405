"""The index: the chunk that every page loads, which names all other chunks. `scripts/model.js` reads it."""

import os
import re
from dataclasses import asdict
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.states import STATES, UNRESOLVED
from kernelwatch.command import unnamed_commands
from kernelwatch.report.changes import headline
from kernelwatch.report.next_steps import next_steps
from kernelwatch.results.history import History
from kernelwatch_dashboard import tiles
from kernelwatch_dashboard.benchmark_data import BenchmarkData
from kernelwatch_dashboard.branch_pages import BranchPage
from kernelwatch_dashboard.chunks import add_chunk, table
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.figure_files import add_history_figures, add_roofline_figure
from kernelwatch_dashboard.folder import Site
from kernelwatch_dashboard.roofline import Roofline
from kernelwatch_dashboard.summary import sparklines
from kernelwatch_dashboard.trends import suite_trends

_SHORTEST_HASH = 8
_HASH = re.compile("[0-9a-fA-F]{7,}")


def add_index(site: Site, data: DashboardData, page: BranchPage, pages: list[BranchPage]) -> str:
    """Add the index of `page`, and the chunks and figures that it names. Returns the name of the index."""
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
            "levels": _add_levels(site, data, number),
            "figure": add_roofline_figure(site, data, page, one),
            "roofline": _roofline(data.rooflines.get(number)),
        }
        for number, one in enumerate(data.machine_envs)
    ]
    # Only an event with no single commit to blame needs a headline.
    ranges = findings.events.query("kind == 'drift' or unmeasured > 0")
    headlines = pd.Series([headline(event, history) for event in ranges.itertuples()], ranges.index, str)
    events = findings.events.assign(headline=headlines.reindex(findings.events.index, fill_value=""))
    index = {
        "project": data.name,
        "kind": _kind(history),
        "arguments": page.arguments,
        "commandArguments": _command_arguments(history),
        "branch": page.branch,
        "branches": [[one.branch, one.page] for one in pages],
        "feed": page.feed,
        "commitUrl": data.commit_url,
        "hashLength": _hash_length(history.commits["commit"].tolist()),
        "statuses": history.points["status"].cat.categories.tolist(),
        "states": STATES,
        "unresolvedStates": UNRESOLVED,
        "tile": {"series": tiles.SERIES, "runs": tiles.RUNS},
        "commits": table(history.commits[["commit", "date", "subject"]]),
        "machineEnvs": machine_envs,
        "benchmarks": table({str(name): column.tolist() for name, column in data.benchmarks.items()}),
        "series": table(data.series),
        "sparks": sparklines(findings.observations, len(history.series)).ravel(),
        "work": table(data.work),
        "changes": table(findings.changes.drop(columns=["position", "earliest", "latest"]).rename(columns=_camel_case)),
        "events": table(events.rename(columns=_camel_case)),
        "nextSteps": _add_next_steps(site, data, page),
        "unfetched": history.unfetched,
        "muted": findings.muted,
        "trends": suite_trends(data),
        "figures": add_history_figures(site, data, page),
        "problems": [[os.path.relpath(path, history.folder), reason] for path, reason in history.problems],
    }
    return add_chunk(site, index)


def _kind(history: History) -> str:
    """Where the results came from, which decides the commands that the pages offer."""
    if history.is_table:
        return "table"
    listed = history.benchmarks.values()
    return "commands" if listed and not any(one.in_suite for one in listed) else "asv"


def _command_arguments(history: History) -> list[str]:
    """A lone command may be in no settings, so `gate` and `record` are given it."""
    keys = {key for one in history.benchmarks.values() for keys in one.sources.values() for key in keys}
    commands = unnamed_commands(keys) if _kind(history) == "commands" and len(keys) == 1 else []
    return commands[0].arguments if commands else []


def _add_levels(site: Site, data: DashboardData, machine_env: int) -> str:
    """In double precision, as rounding could make two ranges touch."""
    levels = data.findings.levels
    levels = levels[data.machine_envs.of_series[levels["series"]] == machine_env]
    types = {"first": np.int32, "last": np.int32, "floor": np.float64, "ceiling": np.float64, "lasting": np.uint8}
    columns = {name: levels[name].to_numpy(dtype) for name, dtype in types.items()}
    return add_chunk(site, columns | {"seriesIndex": data.machine_envs.series_index[levels["series"]]})


def _add_next_steps(site: Site, data: DashboardData, page: BranchPage) -> str:
    """The labelled commands of each event that has any, by its row."""
    events, changes = data.findings.events, data.findings.changes
    if data.history.is_table:
        # Its commits need not be git's.
        events = events.iloc[:0]
    members: Any = changes.groupby("event").indices
    steps = {
        event.Index: list(
            next_steps(event, changes.iloc[members[event.Index]], data.history, page.accept_options).items()
        )
        for event in events[events["state"].isin(UNRESOLVED)].itertuples()
    }
    return add_chunk(site, {"steps": steps})


def _roofline(roofline: Roofline | None) -> dict[str, Any] | None:
    return {_camel_case(name): value for name, value in asdict(roofline).items()} if roofline else None


def _camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def _hash_length(hashes: list[str]) -> int:
    """The fewest characters that tell all commits apart, and leave a name such as `nightly-17` whole."""
    shortest = max([_SHORTEST_HASH, *(len(one) for one in hashes if not _HASH.fullmatch(one))])
    return next(size for size in count(shortest) if len({one[:size] for one in hashes}) == len(hashes))
