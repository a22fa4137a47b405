"""What `accept` records for a gate's verdict, or for benchmarks that the user names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.analysis.excuse import limit_of, limit_text, percent
from kernelwatch.cli.selection import matches
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import is_checked_out, is_versioned, reaches
from kernelwatch.gate.git import resolve
from kernelwatch.project import Project
from kernelwatch.report.files import VERDICT
from kernelwatch.results.accepted import Acceptance, KnownBroken, accepted_path
from kernelwatch.results.verdict import SETUP, read_verdict


def of_verdict(
    project: Project,
    source: Path,
    patterns: Sequence[re.Pattern[str]],
    reason: str,
    up_to: float | None,
    only_broken: bool,
) -> tuple[list[Acceptance], list[KnownBroken], list[str]]:
    """The entries, and a line that describes each accepted slowdown."""
    path = source / VERDICT if source.is_dir() else source
    if not path.exists():
        raise KernelwatchError(f"there is no verdict at {path}: run `kernelwatch gate` first, or name a commit")
    verdict = read_verdict(path)
    base, head = map(verdict.commit_of, ("base", "head"))
    if base is None:
        raise KernelwatchError(f"{path} does not say which commits it compared; use --name, --base and --up-to")
    limits: dict[str, float] = {}
    broken, refusals = [], []
    for row in verdict.rows:
        if not row.blocks or not (matches(row.benchmark, patterns) or matches(row.series, patterns)):
            continue
        if row.benchmark == SETUP or (row.is_broken and (row.broken_on_base or only_broken)):
            broken.append(KnownBroken(row.benchmark, reason, "" if row.broken_on_base else base))
        elif row.is_broken:
            refusals.append(f"{row.benchmark} is {row.verdict} through this change, which only --broken accepts")
        elif only_broken:
            continue
        elif limit := limit_of(row):
            limits[row.series] = max(limit, limits.get(row.series, 0))
        elif row.verdict == "slower":
            refusals.append(f"{row.benchmark} moved to or from zero, which no limit can bound")
        else:
            refusals.append(f"{row.benchmark} is {row.verdict}, with no slowdown to accept")
    if not limits and not broken:
        wanted = "broken benchmark" if only_broken else "slowdown"
        if patterns:
            wanted = f"matching {wanted}"
        raise KernelwatchError(refusals[0] if refusals else f"no {wanted} fails {path}")
    for refusal in refusals:
        say(refusal)
    is_merged = not is_checked_out(project, head) and reaches(project, "HEAD", str(head))
    commit = _commit_to_name(project, head, is_merged) if limits else ""
    rates = {row.series for row in verdict.rows if row.higher_is_better}
    slower, lines = [], []
    for name, limit in limits.items():
        if up_to and up_to < limit:
            say(f"{name} may still fail: what was measured, with room for noise, needs --up-to {percent(limit)}")
        slower.append(Acceptance(name, up_to or limit, reason, base, commit))
        lines.append(f"accepted {name} up to {limit_text(up_to or limit, name in rates)}")
    return slower, broken, lines


def of_names(
    project: Project, limits: Mapping[str, float], reason: str, base: str, commit: str | None
) -> list[Acceptance]:
    after = str(resolve(project, base).commit)
    head = resolve(project, commit).commit if commit else None
    named = _commit_to_name(project, head, is_merged=head is not None)
    return [Acceptance(name, limit, reason, after, named) for name, limit in limits.items()]


def _commit_to_name(project: Project, head: str | None, is_merged: bool) -> str:
    """An entry's `commit`. It is empty for a change that is not merged yet, whose hash may still change."""
    if is_versioned(project) and not is_merged:
        return ""
    if not head:
        raise KernelwatchError(f"{accepted_path(project)} lies outside the code's repository, so it needs a commit")
    return head
