"""Merges a workflow job by job. A new job is prepared as the user has prepared the one that it was split from."""

import re
from itertools import dropwhile, takewhile
from typing import NamedTuple

from kernelwatch.adoption.blocks import blocks, body, by_key, heading, joined
from kernelwatch.adoption.merge import Lines, merge, with_swaps

_PARENTS = {"plan": "verdict", "backlog": "publish", "confirm": "measure", "confirmed": "publish"}
_NOT_INHERITED = ("name", "needs", "if", "permissions", "outputs", "strategy", "concurrency", "steps")
_DOES_THE_WORK = re.compile(r"kernelwatch (judge|ci (?!fetch))|download-artifact")


class MergedWorkflow(NamedTuple):
    lines: Lines
    unprepared: list[str]
    """New jobs for which the user's file has no job to take after."""


class _Workflow(NamedTuple):
    before: Lines
    """Up to the line `jobs:`."""
    jobs: dict[str, Lines]
    after: Lines


def merge_workflow(old: Lines, users: Lines, new: Lines) -> MergedWorkflow:
    old, new = with_swaps(old, users, new)
    was, mine, now = _split(old), _split(users), _split(new)
    added = [name for name in now.jobs if name not in was.jobs]
    own = [name for name in mine.jobs if name not in was.jobs]
    may_be_renamed = own and not was.jobs.keys() <= mine.jobs.keys()
    if may_be_renamed or not mine.jobs or set(own) & set(added):
        return MergedWorkflow(merge(old, users, new).lines, added)

    jobs, unprepared = [], []
    for name, job in now.jobs.items():
        if name in was.jobs:
            edited = _without_moved_steps(was, mine) if name == "approve" else mine.jobs.get(name, [])
            jobs.append(merge(was.jobs[name], edited, job).lines)
        elif (parent := _PARENTS[name]) in mine.jobs:
            jobs.append(_inherit(was.jobs[parent], mine.jobs[parent], job))
        else:
            jobs.append(job)
            unprepared.append(name)
    jobs += [mine.jobs[name] for name in own]
    spaced = joined(["", *job] for job in jobs if job)[1:]
    return MergedWorkflow([*_merge_top(was.before, mine.before, now.before), *spaced, *mine.after], unprepared)


def take_schedule(lines: Lines) -> tuple[Lines, Lines]:
    """The workflow without its trigger `schedule`, and that trigger."""
    top = by_key(lines, 0)
    if "on" not in top:
        return lines, []
    triggers = by_key(body(top["on"]), 2)
    schedule = triggers.pop("schedule", [])
    top["on"] = heading(top["on"]) + joined(triggers.values())
    return joined(top.values()), schedule


def runner_of(lines: Lines, job: str) -> Lines:
    """Its setting `runs-on`. Empty if there is no such job."""
    return _settings(_split(lines).jobs.get(job, [])).get("runs-on", [])


def _split(lines: Lines) -> _Workflow:
    top = blocks(lines, 0)
    for at, block in enumerate(top):
        if heading(block)[-1].startswith("jobs:"):
            jobs = {name: list(dropwhile(_is_blank, job)) for name, job in by_key(body(block), 2).items()}
            return _Workflow(joined(top[:at]) + heading(block), jobs, joined(top[at + 1 :]))
    return _Workflow(lines, {}, [])


def _merge_top(old: Lines, users: Lines, new: Lines) -> Lines:
    """Key by key where it can, so that one which the user added does not clash with a change of its neighbour."""
    was, mine, now = (by_key(lines, 0) for lines in (old, users, new))
    if not (was.keys() | now.keys()) <= mine.keys():
        return merge(old, users, new).lines
    return joined(merge(was.get(key, []), block, now.get(key, [])).lines for key, block in mine.items())


def _inherit(old: Lines, users: Lines, heir: Lines) -> Lines:
    """The heir, with the user's edits of the settings and of the steps that come before the job's own work."""
    was, mine, now = _settings(old), _settings(users), _settings(heir)
    steps = now.pop("steps")
    for key, setting in mine.items():
        if key not in _NOT_INHERITED and setting != was.get(key):
            now[key] = merge(was.get(key, []), setting, now.get(key, [])).lines
    # What the heir adds after the parent's steps, such as a fetch, is no reason for a conflict.
    shared = joined(_preparation(heir)[: len(_preparation(old))])
    prepared = merge(joined(_preparation(old)), joined(_preparation(users)), shared).lines
    return [*heading(heir), *joined(now.values()), *heading(steps), *prepared, *body(steps)[len(shared) :]]


def _without_moved_steps(was: _Workflow, mine: _Workflow) -> Lines:
    """The job `approve`, less the user's steps that `plan`, which has taken over its work, inherits anyway."""
    job, settings = mine.jobs.get("approve", []), _settings(mine.jobs.get("approve", []))
    if "steps" not in settings:
        return job
    inherited, original = _preparation(mine.jobs.get(_PARENTS["plan"], [])), _steps(was.jobs["approve"])
    kept = [step for step in _steps(job) if step in original or step not in inherited]
    settings["steps"] = heading(settings["steps"]) + joined(kept)
    return heading(job) + joined(settings.values())


def _settings(job: Lines) -> dict[str, Lines]:
    return by_key(body(job), 4)


def _steps(job: Lines) -> list[Lines]:
    return blocks(body(_settings(job).get("steps", [])), 6)


def _preparation(job: Lines) -> list[Lines]:
    return list(takewhile(lambda step: not any(map(_DOES_THE_WORK.search, step)), _steps(job)))


def _is_blank(line: str) -> bool:
    return not line.strip()
