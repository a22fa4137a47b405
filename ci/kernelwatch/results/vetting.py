"""A verdict that a pull request's own code may have written: only what is well formed goes on to be shown."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.verdict import Verdict, compared_commit, worst_first

COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_MOST_COUNTED = 10**9
# People paste this into a shell, so it may be nothing but the gate.
_COMMAND = re.compile(
    r"kernelwatch gate( [0-9a-f]{12}){1,2}"
    r"( --(config|env|base-env|head-env|slowdown) [\w./][\w./:%-]{0,200}| --strict| --always-time){0,8}",
    re.ASCII,
)


def vetted(verdict: Verdict) -> Verdict:
    if "shard" in verdict.context:
        raise KernelwatchError("this is the verdict of one shard; join them with `kernelwatch judge` first")
    context: dict[str, Any] = {}
    for side in ("base", "head"):
        if (commit := compared_commit(verdict.context, side)) and COMMIT.fullmatch(commit):
            context[side] = {"name": commit, "commit": commit}
    words, machine = verdict.context.get("command"), verdict.context.get("machine")
    if isinstance(words, list) and _COMMAND.fullmatch(line := " ".join(map(str, words))):
        context["command"] = line.split()
    if isinstance(machine, Mapping) and {"cpu", "num_cpu", "gpu"} <= machine.keys():
        context["machine"] = {name: str(machine[name]) for name in ("cpu", "num_cpu", "gpu")}
    if isinstance(environment := verdict.context.get("measured_in"), str):
        context["measured_in"] = environment
    if changes := _changes(verdict.context.get("changes")):
        context["changes"] = changes
    return replace(verdict, rows=sorted(verdict.rows, key=worst_first), context=context)


def _changes(stored: object) -> dict[str, Any] | None:
    match stored:
        case {"commits": list(commits), "files": list(files), "commit_count": int(), "file_count": int()}:
            counts = {key: min(stored[key], _MOST_COUNTED) for key in ("commit_count", "file_count")}  # type: ignore[index]
            return {"commits": list(map(str, commits)), "files": list(map(str, files)), **counts}
    return None


def judged_commit(verdict: Verdict) -> str | None:
    """Head; or if that was the working tree, the commit that it had checked out."""
    head = verdict.context.get("head")
    commit = head.get("commit") or head.get("checkout") if isinstance(head, Mapping) else None
    return commit if isinstance(commit, str) and COMMIT.fullmatch(commit) else None
