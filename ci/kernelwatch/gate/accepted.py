"""Which entries of the accepted changes apply to a run. A slowdown that base already has excuses nothing more."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from kernelwatch.analysis.excuse import Allowances, Breakages, allowances, breakages, percent
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import Revision, read_file, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.results.accepted import NAME, Acceptance, KnownBroken, accepted_path, parse_accepted, parse_broken

_MOST_EDITS = 10
_WORKING_TREE = Revision("working tree", None)


class InForce(NamedTuple):
    slower: Allowances
    broken: Breakages
    notes: list[str]
    """On what the change does to the file."""


def accepted_in_force(project: Project, revisions: Mapping[str, Revision], check: bool) -> InForce:
    """With `check`, head's mistakes are errors."""
    slower, notes = _slowdowns_in_force(project, revisions, check)
    broken, edits = _broken_in_force(project, revisions)
    return InForce(allowances(slower), broken, notes + edits)


def _broken_in_force(project: Project, revisions: Mapping[str, Revision]) -> tuple[Breakages, list[str]]:
    path, top, base = accepted_path(project), top_of(project.repo), revisions["base"]

    def read(revision: Revision) -> list[KnownBroken]:
        with suppress(KernelwatchError):
            return parse_broken(read_file(path, revision, top), NAME, is_past=True)
        return []

    here = read(_WORKING_TREE)
    if not is_versioned(project):
        return breakages(here, [one for one in here if one.after and str(base.commit).startswith(one.after)]), []
    old, new = read(base), here if is_checked_out(project, revisions["head"].commit) else read(revisions["head"])
    known = {(one.benchmark, one.after) for one in old}
    brought = [one for one in new if (one.benchmark, one.after) not in known]
    # Another change's entry, in the working tree, says only that the series is known to be broken.
    in_force = breakages([*here, *new], [one for one in brought if one.after])
    return in_force, _edit_notes([f"lists {one.benchmark} as broken" for one in brought])


def _slowdowns_in_force(
    project: Project, revisions: Mapping[str, Revision], check: bool
) -> tuple[list[Acceptance], list[str]]:
    path, top = accepted_path(project), top_of(project.repo)
    base, head = revisions["base"], revisions["head"]
    tip = head.commit or "HEAD"

    def read(revision: Revision, must_parse: bool) -> list[Acceptance] | None:
        try:
            return parse_accepted(read_file(path, revision, top), f"the {NAME} of {revision.name}", not must_parse)
        except KernelwatchError:
            if must_parse:
                raise
            return None

    def lies_between(commit: str) -> bool:
        return reaches(project, tip, commit) and not reaches(project, str(base.commit), commit)

    @cache
    def held_at(commit: str) -> set[tuple[str, str, str]]:
        return {one.identity for one in read(Revision(commit, commit), False) or []}

    def is_replaced(one: Acceptance, later: Sequence[Acceptance]) -> bool:
        """By an entry that was measured from a base without it: the same change, accepted again after a rebase."""
        return any(other.benchmark == one.benchmark and one.identity not in held_at(other.after) for other in later)

    # An entry that names its commit may have been written long after it.
    here = read(_WORKING_TREE, check) or []
    dated = [one for one in here if one.commit]
    brought, notes = [], []
    if is_versioned(project):
        old, new = read(base, False), here if is_checked_out(project, head.commit) else read(head, check) or []
        if old is None:
            notes = [f"Base's {NAME} cannot be read, so only what was accepted against base itself applies."]
            brought = [one for one in new if not one.commit and str(base.commit).startswith(one.after)]
        else:
            notes, known = _describe_edits(old, new), {one.identity for one in old}
            brought = [one for one in new if not one.commit and one.identity not in known]
        dated = list({(one.benchmark, one.commit): one for one in (*new, *dated) if one.commit}.values())
    brought = [one for at, one in enumerate(brought) if not is_replaced(one, brought[at + 1 :])]
    between = set(filter(lies_between, {one.commit for one in dated}))
    return [one for one in dated if one.commit in between] + brought, notes


def is_versioned(project: Project) -> bool:
    """Whether the file lies in the repository of the code, so that a change can bring its own entry."""
    return not project.url and accepted_path(project).is_relative_to(top_of(project.repo))


def is_checked_out(project: Project, commit: str | None) -> bool:
    return commit is None or git(project.repo, "rev-parse", "--revs-only", "HEAD") == commit


def is_in_the_past(project: Project, commit: str | None) -> bool:
    return not is_checked_out(project, commit) and reaches(project, "HEAD", str(commit))


def reaches(project: Project, tip: str, commit: str) -> bool:
    with suppress(KernelwatchError):
        git(project.repo, "merge-base", "--is-ancestor", "--end-of-options", commit, tip)
        return True
    return False


def _describe_edits(old: Sequence[Acceptance], new: Sequence[Acceptance]) -> list[str]:
    was, now = ({one.identity: one for one in side} for side in (old, new))
    edits = []
    for identity, one in (was | now).items():
        if identity not in was:
            edits.append(f"accepts {one.benchmark} up to {percent(one.up_to)}")
        elif identity not in now:
            edits.append(f"drops {one.benchmark}")
        elif one.up_to != was[identity].up_to:
            edits.append(
                f"moves the limit of {one.benchmark} from {percent(was[identity].up_to)} to {percent(one.up_to)}"
            )
        elif one.reason != was[identity].reason:
            edits.append(f"rewords the reason for {one.benchmark}")
    return _edit_notes(edits)


def _edit_notes(edits: list[str]) -> list[str]:
    shown = edits[:_MOST_EDITS] + [f"{len(edits) - _MOST_EDITS} more"] * (len(edits) > _MOST_EDITS)
    return [f"The change edits {NAME}: {'; '.join(shown)}."] if edits else []
