"""Carries a user's edits of a generated file over to its next version."""

from difflib import SequenceMatcher
from typing import NamedTuple

Lines = list[str]
YOURS, BETWEEN, OURS = "<<<<<<< yours", "=======", ">>>>>>> kernelwatch"


class Merged(NamedTuple):
    lines: Lines
    conflicts: int


class _Edit(NamedTuple):
    """Puts `lines` in place of the old version's from `start` to `end`."""

    start: int
    end: int
    lines: Lines
    is_users: bool


def merge(old: Lines, users: Lines, new: Lines) -> Merged:
    """Unlike in git's merge, edits of neighbouring lines are no conflict: in YAML each line is a setting of its own."""
    old, new = with_swaps(old, users, new)
    edits = sorted([*_edits(old, users, is_users=True), *_edits(old, new, is_users=False)])
    lines, done, conflicts = [], 0, 0
    for group in _overlapping(edits):
        start, end = group[0].start, max(edit.end for edit in group)
        yours, ours = ([edit for edit in group if edit.is_users == side] for side in (True, False))
        mine, theirs = _applied(old, start, end, yours), _applied(old, start, end, ours)
        lines += old[done:start]
        if yours and ours and mine != theirs and not _is_deleted(ours, mine):
            lines += [YOURS, *mine, BETWEEN, *theirs, OURS]
            conflicts += 1
        else:
            lines += mine if yours else theirs
        done = end
    return Merged(lines + old[done:], conflicts)


def with_swaps(old: Lines, users: Lines, new: Lines) -> tuple[Lines, Lines]:
    """The old and the new version, each with the values that the user has changed throughout."""
    swaps = {before: after for before, after in _swaps(old, users).items() if _has(new, before)}
    return [_swapped(line, swaps) for line in old], [_swapped(line, swaps) for line in new]


def _swaps(old: Lines, users: Lines) -> dict[str, str]:
    """Settings that the user changed wherever they stand, such as a runner's label. New jobs need them too."""
    found: dict[str, set[str]] = {}
    for edit in _edits(old, users, is_users=True):
        if edit.end - edit.start == len(edit.lines):
            for before, after in zip(old[edit.start : edit.end], edit.lines, strict=True):
                comment = "".join(before.partition(" #")[1:])
                kept = comment if after.endswith(comment) else ""
                before, after = (line.removesuffix(kept).lstrip(" -") for line in (before, after))
                if ": " in before and before.partition(":")[0] == after.partition(":")[0]:
                    found.setdefault(before, set()).add(after)
    return {before: after.pop() for before, after in found.items() if len(after) == 1 and not _has(users, before)}


def _has(lines: Lines, setting: str) -> bool:
    return any(_swapped(line, {setting: ""}) != line for line in lines)


def _swapped(line: str, swaps: dict[str, str]) -> str:
    setting = line.lstrip(" -")
    for before in (setting, setting.partition(" #")[0]):
        if before in swaps:
            return line.replace(before, swaps[before], 1)
    return line


def _edits(old: Lines, other: Lines, is_users: bool) -> list[_Edit]:
    steps = SequenceMatcher(None, old, other, autojunk=False).get_opcodes()
    return [_Edit(start, end, other[a:b], is_users) for kind, start, end, a, b in steps if kind != "equal"]


def _overlapping(edits: list[_Edit]) -> list[list[_Edit]]:
    """Added lines also clash with an edit that they touch, as they may belong to what it replaces."""
    groups: list[list[_Edit]] = []
    for edit in edits:
        if groups and any(_clash(other, edit) for other in groups[-1]):
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return groups


def _clash(first: _Edit, second: _Edit) -> bool:
    adds = any(one.is_users and one.start == one.end for one in (first, second))
    return second.start < first.end or (adds and second.start == first.end)


def _is_deleted(edits: list[_Edit], users: Lines) -> bool:
    """Whether the user has removed a whole part, such as a job, in which single lines have changed."""
    return not users and all(edit.end - edit.start == len(edit.lines) == 1 for edit in edits)


def _applied(old: Lines, start: int, end: int, edits: list[_Edit]) -> Lines:
    lines = []
    for edit in edits:
        lines += [*old[start : edit.start], *edit.lines]
        start = edit.end
    return lines + old[start:end]
