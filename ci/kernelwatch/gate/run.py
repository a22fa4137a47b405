"""A gate run, from two revisions to a recording."""

import importlib
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic

import msgspec

from kernelwatch.analysis.excuse import Breakages
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.deployment import Deployment, deploy
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.git import changes_between, resolve
from kernelwatch.gate.gpu import Gpu, visible_gpu
from kernelwatch.gate.install import BuildError
from kernelwatch.gate.masking import masked_recording, masking_output
from kernelwatch.gate.packages.toolchain import replaced_toolchain
from kernelwatch.gate.plan import Plan, plan_run
from kernelwatch.gate.request import Progress, Request
from kernelwatch.measure.machine import describe_host
from kernelwatch.results.context import ComparedSide, Context, Shard
from kernelwatch.results.recording import COLUMNS, SIDES, Observation, Record, Recording
from kernelwatch.results.verdict import BUILD, SETUP, in_environment


def run_gate(request: Request, progress: Progress) -> Recording:
    with masking_output(request.logs) as names:
        recording = _record(request, progress)
        names.update(recording.records)
    return masked_recording(recording)


def _record(request: Request, progress: Progress) -> Recording:
    started = monotonic()
    try:
        with ExitStack() as held:
            gpu = visible_gpu()
            if gpu:
                # Before the builds, which would take the cores from a gate that is timing.
                held.enter_context(gpu.locked(progress.announce))
            deployment = held.enter_context(deploy(request, progress, meanwhile=_import_statistics))
            plan = plan_run(deployment)
            machine = _describe_machine(deployment, plan, gpu)
            from kernelwatch.gate.measuring import measure_plan

            recording = measure_plan(deployment, plan, machine, gpu, progress)
    except BuildError as error:
        if error.side != "head":
            raise
        import pandas as pd

        failure = {"base": Observation("ok"), "head": Observation("failed", str(error), error.trace)}
        return Recording(pd.DataFrame(columns=COLUMNS), {BUILD: Record(failure)}, _context(request, None, BUILD))

    if gpu and "torch" not in machine:
        machine = machine | {"gpu": gpu.name}  # A command may have used it unseen.
    context = msgspec.structs.replace(
        _context(request, deployment, plan.digest),
        machine=machine,
        seconds=round(monotonic() - started, 1),
        changes=changes_between(request.project, request.revisions["base"], request.revisions["head"]),
        elsewhere=plan.elsewhere,
        notes=list(dict.fromkeys([*deployment.notes, *_flakes(plan)])),
        skipped=deployment.skipped,
        accepted=deployment.accepted.slower,
        broken=_known_broken(deployment, plan),
        replaced=_replaced_on_runner(request),
    )
    # The scratch folder is gone when the report is read.
    recording.edit_texts(lambda text: text.replace(f"{deployment.workspace.folder}/", ""))
    return replace(recording, context=context)


def _import_statistics() -> None:
    """pandas and SciPy take a second, which is free while the servers import the suite."""
    importlib.import_module("kernelwatch.gate.measuring")


def _context(request: Request, deployment: Deployment | None, plan_digest: str) -> Context:
    """What is known even if head does not build, and `deployment` is None."""
    index, count = request.shard
    return Context(
        base=_compared_side(request, deployment, "base"),
        head=_compared_side(request, deployment, "head"),
        shard=Shard(index, count, plan_digest) if count > 1 else None,
        strict=request.strict,
        command=_command(request),
    )


def _compared_side(request: Request, deployment: Deployment | None, side: str) -> ComparedSide:
    revision = request.revisions[side]
    checkout = None if revision.commit else resolve(request.project, "HEAD").commit
    if deployment is None:
        return ComparedSide(revision.name, revision.commit, checkout)
    names = dict.fromkeys(sides.environments[side].name for sides in deployment.matrix)
    environments, first, others = ", ".join(names), deployment.matrix[0], len(names) > 1
    versions = first.current[side].listing.versions if first.current and not others else {}
    return ComparedSide(revision.name, revision.commit, checkout, environments, versions)


def _command(request: Request) -> list[str]:
    """The command that repeats this comparison from the top of the checkout, without `--bench`."""
    project, environments = request.project, request.environments
    command = ["kernelwatch", "gate", *(commit[:12] for side in SIDES if (commit := request.revisions[side].commit))]
    if project.config.parent.resolve() != project.repo:
        command += ["--config", os.path.relpath(project.config, None if project.url else project.repo)]
    if request.compares_environments:
        command += [word for side in SIDES if (spec := environments.get(side)) for word in (f"--{side}-env", spec)]
    elif spec := environments.get("base"):
        command += ["--env", spec]
    if request.slowdown:
        command += ["--slowdown", f"{100 * request.slowdown:.3g}%"]
    if request.strict:
        command.append("--strict")
    if request.always_time:
        command.append("--always-time")
    if request.timeout:
        command += ["--timeout", f"{request.timeout:g}"]
    command += [word for step in request.build for word in ("--build", shlex.join(step))]
    if request.command:
        folder = os.path.relpath(project.root / request.command.folder, project.repo)
        command += [*(["--in", folder] if folder != "." else []), "--", *request.command.words]
    return command


def _describe_machine(deployment: Deployment, plan: Plan, gpu: Gpu | None) -> dict[str, str]:
    sides = (side for trial in plan.trials for side in trial.sides.values())
    for side in dict.fromkeys([*sides, *deployment.matrix[-1].current.values()]):
        if any("device" in entry.capabilities for entry in side.listing.entries.values()):
            try:
                return side.request_once(dict[str, str], deployment.request.project.timeout, "describe_machine")
            except Fault as fault:
                raise KernelwatchError(f"cannot describe this machine: {fault}") from fault
    # Plain benchmarks may well use it, and do not say so.
    is_used = any(trial.offers("gpu") or not trial.offers("surveyed") for trial in plan.trials)
    return describe_host() | (gpu.describe() if gpu and is_used else {})


def _replaced_on_runner(request: Request) -> str:
    """Only in a workflow do the sides run on what the change has set up. An old commit can no longer accept it."""
    is_on_runner = os.environ.get("GITHUB_ACTIONS") == "true" and not request.project.url
    if is_on_runner and request.checks_settings and not request.compares_environments:
        return replaced_toolchain(request.project, request.revisions)
    return ""


def _flakes(plan: Plan) -> Iterator[str]:
    """Notes on the whole run, since reports fold an unchanged row away together with its own note."""
    for trial in plan.trials:
        if (faults := trial.faults.forgiven["head"]) and trial.record.sides["head"].status == "ok":
            yield f"{trial.key} {faults[0].status} once on head, and worked when tried again: {faults[0].message}"


def _known_broken(deployment: Deployment, plan: Plan) -> Breakages:
    """A run of some benchmarks cannot tell whether the entries for the others are still needed."""
    request = deployment.request
    if not (request.patterns or request.command or any(request.environments.values()) or deployment.skipped):
        return deployment.accepted.broken
    names = {SETUP, *(name for one in plan.series for name in (one.name, in_environment(one.name, one.sides.name)))}
    return {name: entry for name, entry in deployment.accepted.broken.items() if name in names}
