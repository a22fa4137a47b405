"""History finds, and the gate confirms: each new step gets a paired run, whose verdict is kept with the results."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import pandas as pd

from kernelwatch.analysis.branches import branches_of
from kernelwatch.analysis.decide import decide
from kernelwatch.analysis.events import suspect_span
from kernelwatch.analysis.findings import find_project_changes
from kernelwatch.analysis.tips import LONGEST_TIP
from kernelwatch.automation.suites import suite_at
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.bisect import find_first_slow
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.run import run_gate
from kernelwatch.git_command import ask_git, git
from kernelwatch.project import Project
from kernelwatch.results.confirmations import CONFIRMATIONS, VERDICT_SUFFIX, stored_verdicts
from kernelwatch.results.context import ComparedSide, Context
from kernelwatch.results.history import read_history
from kernelwatch.results.recording import SIDES
from kernelwatch.results.verdict import Row, Verdict, write_verdict

RECENT = 50
"""Commits. An older step is no news to its author."""
_MOST_TRIES = 3


@dataclass(frozen=True)
class Suspicion:
    base: str
    head: str
    """Every commit that may be to blame lies in `base..head`."""
    names: list[str]
    environment: str


def recent_commits(project: Project) -> list[str]:
    """Oldest first."""
    return git(project.repo, "rev-list", "--first-parent", f"--max-count={RECENT + 1}", "HEAD").split()[::-1]


def blames_one_commit(project: Project, verdict: Verdict) -> bool:
    parent = ask_git(project.repo, "rev-parse", "--verify", "--quiet", f"{verdict.commit_of('head')}^")
    return parent == verdict.commit_of("base")


def suspicions(project: Project, warn: Callable[[str], None]) -> Iterator[Suspicion]:
    """The recent slowdowns in the code that no stored verdict settles: those at the tip first, and then the worst."""
    history = read_history(project.results_dir, warn, project.repo)
    if history.repo is None:
        return
    (history,) = branches_of(history, project, "HEAD", warn)
    findings = find_project_changes(history, project, warn)
    hashes, order = history.commits["hash"].tolist(), {one: at for at, one in enumerate(recent_commits(project))}
    verdicts = list(stored_verdicts(project.results_dir, lambda message: None))
    changes = findings.changes.query("state in ('open', 'unconfirmed') and direction == 'slower' and kind == 'step'")
    changes = changes[changes["blames_code"]]
    events = findings.events_of(changes)
    at_tip = events.index.isin(changes["event"][changes["points"] <= LONGEST_TIP])
    for number, event in pd.concat([events[at_tip], events[~at_tip]]).to_dict("index").items():
        base, head = (hashes[place] for place in suspect_span(event))
        if base not in order or head not in order:
            continue
        members = history.series.iloc[changes.loc[changes["event"] == number, "series"]]
        for environment, own in members.groupby("env"):
            there = [one for one in verdicts if one.context.measured_in in (None, environment)]
            tries = _tries(there, order, base, hashes[event["commit_index"]], head)
            if names := sorted(name for name in set(own["name"]) if tries[name] < _MOST_TRIES):
                yield Suspicion(base, head, names, str(environment))


def _tries(verdicts: list[Verdict], order: dict[str, int], base: str, step: str, head: str) -> Counter[str]:
    """By benchmark, how often the step between `base` and `head` was gated. A clear verdict counts as all tries."""
    tries = Counter[str]()
    for verdict in verdicts:
        first, last = (order.get(str(verdict.commit_of(side)), -1) for side in SIDES)
        spans, overlaps = first < order.get(step, -1) <= last, first < order[head] and order[base] < last
        for row in verdict.rows:
            # More results may move a step to a neighbour, and it is still the one that was confirmed.
            if spans or (overlaps and row.verdict == "slower"):
                tries[row.benchmark] += 1 if row.verdict in ("inconclusive", "failed") else _MOST_TRIES
    return tries


def confirm(suspicion: Suspicion, request: Request, new_results: Path, progress: Progress) -> Verdict:
    """Returns the verdict on the narrowest range that is slower; `request` gives the project and the effort."""
    request = request.narrowed(suspicion.base, suspicion.head, suspicion.names, suspicion.environment)
    with suite_at(request.project, suspicion.base) as suite:
        request = replace(request, project=replace(request.project, benchmark_dir=suite))
        verdicts = [
            replace(verdict, context=msgspec.structs.replace(verdict.context, measured_in=suspicion.environment))
            for verdict in _gate_and_narrow(suspicion, request, progress)
        ]
    for verdict in verdicts:
        name = "-".join([*(str(verdict.commit_of(side))[:8] for side in SIDES), secrets.token_hex(4)])
        for folder in (new_results, request.project.results_dir):
            write_verdict(verdict, folder / CONFIRMATIONS / f"{name}{VERDICT_SUFFIX}")
    return verdicts[-1]


def _gate_and_narrow(suspicion: Suspicion, request: Request, progress: Progress) -> Iterator[Verdict]:
    try:
        whole = decide(run_gate(request, progress))
    except KernelwatchError as error:
        base, head = (ComparedSide(request.revisions[side].name, request.revisions[side].commit) for side in SIDES)
        whole = Verdict([], 0, notes=[str(error)], context=Context(base, head))
    # What could not be run counts as a try, or it would hold up every later run.
    lacking = sorted(set(suspicion.names) - {row.benchmark for row in whole.rows})
    yield replace(whole, rows=whole.rows + [Row(name, "failed", note="it could not be run") for name in lacking])
    if any(row.verdict == "slower" for row in whole.rows) and not blames_one_commit(request.project, whole):
        with suppress(KernelwatchError):  # It did not show a second time, so nobody is blamed.
            yield decide(find_first_slow(request, progress).confirmation)
