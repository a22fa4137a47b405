"""A verdict that a pull request's own code may have written: only what is well formed goes on to be shown."""

import re
from dataclasses import replace

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.context import ComparedSide, Context
from kernelwatch.results.verdict import Verdict, worst_first

COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
# People paste this into a shell, so it may be nothing but the gate.
_COMMAND = re.compile(
    r"kernelwatch gate( [0-9a-f]{12}){1,2}"
    r"( --(config|env|base-env|head-env|slowdown) [\w./][\w./:%-]{0,200}| --strict| --always-time){0,8}",
    re.ASCII,
)


def vetted(verdict: Verdict) -> Verdict:
    stored = verdict.context
    if stored.shard:
        raise KernelwatchError("this is the verdict of one shard; join them with `kernelwatch judge` first")
    command = " ".join(stored.command)
    context = Context(
        base=_commit_only(stored.commit_of("base")),
        head=_commit_only(stored.commit_of("head")),
        command=command.split() if _COMMAND.fullmatch(command) else [],
        machine=stored.machine,
        changes=stored.changes,
        measured_in=stored.measured_in,
    )
    return replace(verdict, rows=sorted(verdict.rows, key=worst_first), context=context)


def judged_commit(verdict: Verdict) -> str | None:
    """Head; or if that was the working tree, the commit that it had checked out."""
    head = verdict.context.head
    commit = (head.commit or head.checkout) if head else None
    return commit if commit and COMMIT.fullmatch(commit) else None


def _commit_only(commit: str | None) -> ComparedSide | None:
    return ComparedSide(commit, commit) if commit and COMMIT.fullmatch(commit) else None
