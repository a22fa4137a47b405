"""Which accepted changes apply to a run. An entry that base already has excuses no further slowdown."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from kernelwatch.analysis.excuse import Allowances, Breakages, allowances, breakages, percent
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import Revision, read_file, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.results.accepted import NAME, Acceptance, AcceptedFile, Identity, accepted_path, parse_accepted

_MOST_EDITS_SHOWN = 10
_WORKING_TREE = Revision("working tree", None)


class InForce(NamedTuple):
    slower: Allowances
    broken: Breakages
    notes: list[str]
    """How the change edits the file, for its reviewer."""


def accepted_in_force(project: Project, revisions: Mapping[str, Revision], check: bool) -> InForce:
    """With `check`, an invalid file in head or in the working tree is an error."""
    base, head = revisions["base"], revisions["head"]
    here = _read(project, _WORKING_TREE, check) or AcceptedFile()
    if not is_versioned(project):
        slower = _between(project, [one for one in here.slower if one.commit], base, head)
        on_purpose = [one for one in here.broken if one.after and str(base.commit).startswith(one.after)]
        return InForce(allowances(slower), breakages(here.broken, on_purpose), [])

    old = _read(project, base)
    new = here if is_checked_out(project, head.commit) else _read(project, head, check) or AcceptedFile()
    if old is None:
        notes = [f"Base's {NAME} cannot be read, so only what was accepted against base itself applies."]
        added = [one for one in new.slower if not one.commit and str(base.commit).startswith(one.after)]
    else:
        notes = _edit_notes(_slowdown_edits(old.slower, new.slower))
        known = {one.identity for one in old.slower}
        added = [one for one in new.slower if not one.commit and one.identity not in known]
    # An entry that names its commit may be written long after it, so the working tree's count too.
    with_commit = {one.change: one for one in (*new.slower, *here.slower) if one.commit}
    slower = _between(project, list(with_commit.values()), base, head) + _without_superseded(project, added)

    known_broken = {(one.benchmark, one.after) for one in old.broken} if old else set()
    newly_broken = [one for one in new.broken if (one.benchmark, one.after) not in known_broken]
    notes += _edit_notes([f"lists {one.benchmark} as broken" for one in newly_broken])
    # Only the change's own entries may excuse a fault that it causes.
    on_purpose = [one for one in newly_broken if one.after]
    return InForce(allowances(slower), breakages([*here.broken, *new.broken], on_purpose), notes)


def is_versioned(project: Project) -> bool:
    """Whether the file lies in the repository of the code, so that a change can add its own entry."""
    return not project.url and accepted_path(project).is_relative_to(top_of(project.repo))


def is_checked_out(project: Project, commit: str | None) -> bool:
    return commit is None or git(project.repo, "rev-parse", "--revs-only", "HEAD") == commit


def reaches(project: Project, tip: str, commit: str) -> bool:
    """Whether `commit` is `tip` or one of its ancestors."""
    with suppress(KernelwatchError):
        git(project.repo, "merge-base", "--is-ancestor", "--end-of-options", commit, tip)
        return True
    return False


def _read(project: Project, revision: Revision, check: bool = False) -> AcceptedFile | None:
    """None if the revision's file is invalid, which with `check` is an error."""
    try:
        text = read_file(accepted_path(project), revision, top_of(project.repo))
        return parse_accepted(text, f"the {NAME} of {revision.name}", is_past=not check)
    except KernelwatchError:
        if check:
            raise
        return None


def _between(project: Project, entries: Sequence[Acceptance], base: Revision, head: Revision) -> list[Acceptance]:
    """The entries whose commit is in head and not in base. A drift must lie between the two as a whole."""

    @cache
    def has(tip: str, commit: str) -> bool:
        return reaches(project, tip, commit)

    def overlaps(one: Acceptance, other: Acceptance) -> bool:
        is_alike = (one.benchmark, one.scope) == (other.benchmark, other.scope)
        return is_alike and not has(one.after, other.commit) and not has(other.after, one.commit)

    start, end = str(base.commit), head.commit or "HEAD"
    between = [one for one in entries if has(end, one.commit) and not has(start, one.commit)]
    drifts = [one for one in between if one.scope.kind == "drift" and has(one.after, start)]
    # A drift that went on and was accepted again has two entries, and only the later may count.
    latest = [one for at, one in enumerate(drifts) if not any(overlaps(one, other) for other in drifts[at + 1 :])]
    return [one for one in between if one.scope.kind != "drift"] + latest


def _without_superseded(project: Project, entries: Sequence[Acceptance]) -> list[Acceptance]:
    """A change that is accepted again after a rebase has two entries, and only the later may count.

    It is the same change if the later entry was measured from a commit that lacks the earlier one.
    """

    @cache
    def entries_at(commit: str) -> set[Identity]:
        held = _read(project, Revision(commit, commit)) or AcceptedFile()
        return {one.identity for one in held.slower}

    def is_superseded(one: Acceptance, later: Iterable[Acceptance]) -> bool:
        return any(other.benchmark == one.benchmark and one.identity not in entries_at(other.after) for other in later)

    return [one for at, one in enumerate(entries) if not is_superseded(one, entries[at + 1 :])]


def _slowdown_edits(old: Sequence[Acceptance], new: Sequence[Acceptance]) -> list[str]:
    was = {one.identity: one for one in old}
    now = {one.identity: one for one in new}
    edits = []
    for identity, one in (was | now).items():
        before = was.get(identity)
        if before is None:
            edits.append(f"accepts {one.benchmark} up to {_limit(one)}")
        elif identity not in now:
            edits.append(f"drops {one.benchmark}")
        elif (one.up_to, one.worst_value) != (before.up_to, before.worst_value):
            edits.append(f"moves the limit of {one.benchmark} from {_limit(before)} to {_limit(one)}")
        elif one.reason != before.reason:
            edits.append(f"rewords the reason for {one.benchmark}")
    return edits


def _limit(one: Acceptance) -> str:
    return percent(one.up_to) if one.worst_value is None else f"the value {one.worst_value:g}"


def _edit_notes(edits: list[str]) -> list[str]:
    shown = edits[:_MOST_EDITS_SHOWN]
    if len(edits) > len(shown):
        shown.append(f"{len(edits) - len(shown)} more")
    return [f"The change edits {NAME}: {'; '.join(shown)}."] if edits else []
