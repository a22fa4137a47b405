"""A gate run, from two revisions to a recording."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

import pandas as pd

from kernelwatch.analysis.excuse import Breakages
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.git import changes_between, resolve
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.gate.install import BuildError
from kernelwatch.gate.plan import Plan, plan_run
from kernelwatch.gate.profiles import add_profiles
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.schedule import Schedule
from kernelwatch.gate.stage import Stage, open_stage
from kernelwatch.measure.machine import describe_host
from kernelwatch.results.recording import COLUMNS, SIDES, Observation, Record, Recording
from kernelwatch.results.verdict import BUILD, in_environment


def run_gate(request: Request, progress: Progress) -> Recording:
    started = monotonic()
    try:
        with ExitStack() as held:
            gpu = visible_gpu()
            if gpu:
                # Before the builds, which would take the cores from a gate that is timing.
                held.enter_context(gpu.locked(progress.announce))
            stage = held.enter_context(open_stage(request, progress))
            plan = plan_run(stage)
            machine = _describe_machine(stage, plan)

            def observe() -> list[str]:
                workers = {pid for sides in stage.matrix for side in sides.all for pid in side.workers}
                return gpu.disturbances(workers) if gpu else []

            stage.notes += [f"At the start, {disturbance}." for disturbance in observe()]
            schedule = Schedule(stage, plan, machine, observe, progress)
            schedule.run(stage.settings.budget if request.budget is None else request.budget)
            recording = schedule.recording()
            add_profiles(plan, recording, progress)
            _add_floors(stage, plan)
    except BuildError as error:
        if error.side != "head":
            raise
        failure = {"base": Observation("ok"), "head": Observation("failed", str(error), error.trace)}
        return Recording(pd.DataFrame(columns=COLUMNS), {BUILD: Record(failure)}, _context(request, plan=BUILD))

    context = _context(request, plan.digest)
    for side in SIDES:
        context[side] |= _describe_side(stage, side)
    if gpu and "torch" not in machine:
        machine = machine | {"gpu": gpu.name}  # Plain benchmarks may well have used it.
    notes = list(dict.fromkeys([*stage.notes, *_flakes(plan)]))
    context |= {"machine": machine, "notes": notes, "seconds": round(monotonic() - started, 1)}
    context["changes"] = changes_between(request.project, *(request.revisions[side] for side in SIDES))
    optional = {"accepted": stage.accepted.slower, "broken": _known_broken(stage, plan), "skipped": stage.skipped}
    context |= {key: value for key, value in optional.items() if value}
    _shorten_paths(recording, f"{stage.workspace.folder}/")
    return replace(recording, context=context | recording.context)


def _context(request: Request, plan: str) -> dict[str, Any]:
    context: dict[str, Any] = {side: asdict(revision) for side, revision in request.revisions.items()}
    if request.revisions["head"].commit is None:
        context["head"]["checkout"] = resolve(request.project, "HEAD").commit
    index, count = request.shard
    shard = {"shard": {"index": index, "count": count, "plan": plan}} if count > 1 else {}
    return context | shard | {"strict": request.strict, "command": _command(request)}


def _command(request: Request) -> list[str]:
    """What compares the same things again from the top of the checkout, less the choice of benchmarks."""
    project, environments = request.project, request.environments
    command = ["kernelwatch", "gate", *(commit[:12] for side in SIDES if (commit := request.revisions[side].commit))]
    if project.config.parent.resolve() != project.repo:
        command += ["--config", os.path.relpath(project.config, None if project.url else project.repo)]
    if request.compares_environments:
        command += [word for side in SIDES if (spec := environments.get(side)) for word in (f"--{side}-env", spec)]
    elif spec := environments.get("base"):
        command += ["--env", spec]
    command += ["--slowdown", f"{100 * request.slowdown:.3g}%"] if request.slowdown else []
    return command + ["--strict"] * request.strict + ["--always-time"] * request.always_time


def _describe_side(stage: Stage, side: str) -> dict[str, Any]:
    names = ", ".join(sides.environments[side].name for sides in stage.matrix)
    is_alone = len(stage.matrix) == 1 and stage.matrix[0].current
    return {"environment": names, "versions": stage.matrix[0].current[side].listing.versions if is_alone else {}}


def _describe_machine(stage: Stage, plan: Plan) -> dict[str, str]:
    sides = (side for trial in plan.trials for side in trial.sides.values())
    for side in dict.fromkeys([*sides, *stage.matrix[-1].current.values()]):
        if any(entry.kernel for entry in side.listing.entries.values()):
            try:
                return dict(side.request_once(stage.request.project.timeout, "describe"))
            except Fault as fault:
                raise KernelwatchError(f"cannot describe this machine: {fault}") from fault
    return describe_host()


def _add_floors(stage: Stage, plan: Plan) -> None:
    trials = [trial for trial in plan.trials if trial.samples and trial.is_kernel]
    if not trials:
        return
    timed = [(trial.record, trial.record.sides["head"].details) for trial in trials]
    dtypes = sorted({details["dtype"] for _, details in timed})
    try:
        ceilings = trials[-1].sides["head"].request_once(stage.request.project.timeout, "ceilings", dtypes)
    except Fault as fault:
        stage.notes.append(f"The roofline could not be measured: {fault}")
        return
    for record, details in timed:
        record.floor = max(details["bytes"] / ceilings["bytes"], details["flops"] / ceilings[details["dtype"]])


def _flakes(plan: Plan) -> Iterator[str]:
    """A row that is unchanged is folded away, and its own note with it."""
    for trial in plan.trials:
        if (faults := trial.faults.forgiven["head"]) and trial.record.sides["head"].status == "ok":
            yield f"{trial.key} {faults[0].status} once on head, and worked when tried again: {faults[0].message}"


def _known_broken(stage: Stage, plan: Plan) -> Breakages:
    """A run of some benchmarks cannot tell whether the entries for the others are still needed."""
    request = stage.request
    if not (request.patterns or any(request.environments.values()) or stage.skipped):
        return stage.accepted.broken
    names = {name for one in plan.series for name in (one.name, in_environment(one.name, one.sides.name))}
    return {name: entry for name, entry in stage.accepted.broken.items() if name in names}


def _shorten_paths(recording: Recording, scratch: str) -> None:
    """The scratch folder is gone when the report is read."""
    for record in recording.comparisons().values():
        record.notes = [note.replace(scratch, "") for note in record.notes]
        for side, seen in record.sides.items():
            message, trace = (text.replace(scratch, "") for text in (seen.message, seen.trace))
            record.sides[side] = replace(seen, message=message, trace=trace)
