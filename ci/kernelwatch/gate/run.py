"""A gate run, from two revisions to a recording."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.environment import BuildError
from kernelwatch.gate.git import resolve
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.gate.plan import plan_run
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.schedule import Schedule
from kernelwatch.gate.side import Fault
from kernelwatch.gate.stage import Stage, open_stage
from kernelwatch.gate.trial import Trial
from kernelwatch.measure.machine import describe_host
from kernelwatch.results.recording import COLUMNS, SIDES, Observation, Record, Recording

BUILD = "(build)"
"""The name of the only row when head does not build."""


def run_gate(request: Request, progress: Progress) -> Recording:
    started = monotonic()
    try:
        with ExitStack() as held:
            gpu = visible_gpu()
            if gpu:
                # Before the builds, which would take the cores from a gate that is timing.
                held.enter_context(gpu.locked(progress.announce))
            stage = held.enter_context(open_stage(request, progress))
            plan, machine = plan_run(stage), _describe_machine(stage)

            def observe() -> list[str]:
                return gpu.disturbances({pid for side in stage.sides.values() for pid in side.workers}) if gpu else []

            stage.notes += [f"At the start, {disturbance}." for disturbance in observe()]
            schedule = Schedule(stage, plan, machine, observe, progress)
            schedule.run(stage.settings.budget if request.budget is None else request.budget)
            _add_floors(stage, plan.trials)
    except BuildError as error:
        if error.side != "head":
            raise
        sides = {"base": Observation("ok"), "head": Observation("failed", str(error), error.trace)}
        return Recording(pd.DataFrame(columns=COLUMNS), {BUILD: Record(sides)}, _context(request, plan=BUILD))

    recording, context = schedule.recording(), _context(request, plan.digest)
    for side in SIDES:
        context[side] |= {"environment": stage.installations[side].name, "versions": stage.listings[side].versions}
    if gpu and "torch" not in machine:
        machine = machine | {"gpu": gpu.name}  # Plain benchmarks may well have used it.
    context |= {"machine": machine, "notes": stage.notes, "seconds": round(monotonic() - started, 1)}
    context |= {"accepted": stage.accepted} if stage.accepted else {}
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


def _describe_machine(stage: Stage) -> dict[str, str]:
    for side in SIDES:
        if any(entry.kernel for entry in stage.listings[side].entries.values()):
            try:
                return dict(stage.sides[side].request_once(stage.request.project.timeout, "describe"))
            except Fault as fault:
                raise KernelwatchError(f"cannot describe this machine: {fault}") from fault
    return describe_host()


def _add_floors(stage: Stage, trials: Sequence[Trial]) -> None:
    timed = [(one.record, one.record.sides["head"].details) for one in trials if one.samples and one.entry.kernel]
    if not timed:
        return
    dtypes = sorted({details["dtype"] for _, details in timed})
    try:
        ceilings = stage.sides["head"].request_once(stage.request.project.timeout, "ceilings", dtypes)
    except Fault as fault:
        stage.notes.append(f"The roofline could not be measured: {fault}")
        return
    for record, details in timed:
        record.floor = max(details["bytes"] / ceilings["bytes"], details["flops"] / ceilings[details["dtype"]])


def _shorten_paths(recording: Recording, scratch: str) -> None:
    """The scratch folder is gone when the report is read."""
    for record in recording.records.values():
        for side, seen in record.sides.items():
            message, trace = (text.replace(scratch, "") for text in (seen.message, seen.trace))
            record.sides[side] = replace(seen, message=message, trace=trace)
