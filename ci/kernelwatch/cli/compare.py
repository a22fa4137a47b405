"""The commands that compare two revisions."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.decide import decide
from kernelwatch.analysis.estimate import FEWEST_REPLICATES
from kernelwatch.cli import options
from kernelwatch.cli.terminal import output, progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.bisect import find_first_slow
from kernelwatch.gate.diff import diff_code
from kernelwatch.gate.request import Request
from kernelwatch.gate.run import run_gate
from kernelwatch.report.files import CODE_CHANGES, DIFF, DIFF_FILES, GATE_FILES, SAMPLES, clear_folder, write_reports
from kernelwatch.report.markdown import code_changes_markdown
from kernelwatch.report.terminal import print_code_changes, print_verdict
from kernelwatch.report.text import literal
from kernelwatch.results.atomic import write_text
from kernelwatch.results.code_changes import write_code_changes
from kernelwatch.results.recording import Recording, write_recording
from kernelwatch.results.verdict import Verdict
from kernelwatch.series import is_memory
from kernelwatch.tasks.cluster.options import ClusterOptions
from kernelwatch.tasks.share import gate_on_cluster

GATE_FOLDER = Path(".kernelwatch/gate")


def gate(
    context: typer.Context,
    base: options.Base,
    head: options.Head = None,
    bench: options.Bench = None,
    out: options.Out = GATE_FOLDER,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
    always_time: Annotated[bool, typer.Option("--always-time", help="Time even what is proved identical.")] = False,
    budget: options.Budget = None,
    counter_budget: options.CounterBudget = None,
    replicates: options.Replicates = None,
    jobs: options.Jobs = None,
    shard: options.Shard = "1/1",
    ray: options.Ray = None,
    gpu: options.Gpu = None,
    tasks: options.Tasks = None,
    env: options.Env = None,
    base_env: Annotated[str | None, typer.Option(metavar="ENV", help="The --env of base only.")] = None,
    head_env: Annotated[str | None, typer.Option(metavar="ENV", help="The --env of head only.")] = None,
    config: options.Config = None,
    merge_base: options.MergeBase = False,
    build: options.Build = None,
    timeout: options.Timeout = None,
    folder: options.Folder = None,
) -> None:
    """Time HEAD against BASE, and fail if HEAD is slower, wrong or broken.

    End with `-- COMMAND...` to time the benchmarks that a command runs.
    """
    clear_folder(out, GATE_FILES)
    catch, seconds, share = options.read_slowdown(slowdown), options.read_budget(budget), options.read_shard(shard)
    cluster = options.read_cluster(ray, gpu, tasks)
    if cluster and share != (1, 1):
        raise KernelwatchError("--ray makes the gate's shards itself, so it takes no --shard; --tasks says how many")
    request = replace(
        options.new_request(base, head, bench, config, env, out, merge_base, context.obj, folder),
        build=options.read_build(build),
        timeout=options.read_timeout(timeout),
        environments={"base": base_env or env, "head": head_env or env},
        replicates=replicates,
        jobs=jobs,
        slowdown=catch,
        budget=seconds,
        counter_budget=options.read_budget(counter_budget, "--counter-budget"),
        shard=share,
        strict=strict,
        always_time=always_time,
    )
    exit_as(run_and_present(request, cluster))


def diff(
    base: options.Base,
    head: options.Head = None,
    bench: options.Bench = None,
    arch: Annotated[str, typer.Option(metavar="sm_90", help="What to compile for: a GPU, or cpu.")] = "sm_90",
    out: options.Out = Path(".kernelwatch/diff"),
    env: options.Env = None,
    config: options.Config = None,
    merge_base: options.MergeBase = False,
) -> None:
    """Show what changed in the generated code. Needs no GPU."""
    clear_folder(out, DIFF_FILES)
    if not re.fullmatch(r"cpu|sm_\d+", arch):
        raise KernelwatchError(f"--arch is cpu or an architecture such as sm_90, not {arch!r}")
    request = options.new_request(base, head, bench, config, env, out, merge_base)
    with progress_bar() as progress:
        found = diff_code(request, arch, progress)
    write_code_changes(found, out / CODE_CHANGES)
    write_text(out / DIFF, code_changes_markdown(found))
    print_code_changes(found, output())
    if any(change.blocks for change in found.changes):
        raise typer.Exit(1)
    if all(change.status == "failed" for change in found.changes):
        raise KernelwatchError("no benchmark could be previewed")


def bisect(
    context: typer.Context,
    good: Annotated[str, typer.Argument(help="A commit that is fast.")],
    bad: Annotated[str, typer.Argument(help="A later commit that is slow.")],
    bench: options.Bench = None,
    out: options.Out = Path(".kernelwatch/bisect"),
    slowdown: options.Slowdown = None,
    budget: options.Budget = None,
    counter_budget: options.CounterBudget = None,
    replicates: options.Replicates = None,
    jobs: options.Jobs = None,
    env: options.Env = None,
    config: options.Config = None,
    build: options.Build = None,
    timeout: options.Timeout = None,
    folder: options.Folder = None,
) -> None:
    """Find the first slow commit, and confirm it against the one before.

    End with `-- COMMAND...` to follow the benchmarks that a command runs.
    """
    clear_folder(out, GATE_FILES)
    catch, seconds = options.read_slowdown(slowdown), options.read_budget(budget)
    request = options.new_request(good, bad, bench, config, env, out, words=context.obj, folder=folder)
    request = replace(request, build=options.read_build(build), timeout=options.read_timeout(timeout))
    request = replace(request, slowdown=catch, budget=seconds, replicates=replicates, jobs=jobs)
    request = replace(request, counter_budget=options.read_budget(counter_budget, "--counter-budget"))
    with progress_bar() as progress:
        finding = find_first_slow(request, progress)
    write_recording(finding.confirmation, out / SAMPLES)
    verdict = present(finding.confirmation, out)
    worse, first = ("larger", "commit with more memory") if is_memory(finding.benchmark) else ("slower", "slow commit")
    if not any(row.series == finding.benchmark and row.verdict == "slower" for row in verdict.rows):
        where = f"half of the loss in {finding.benchmark} is reached at {finding.suspects[-1]}"
        raise KernelwatchError(f"{where}, but that step alone is not clearly {worse}; the loss may be gradual")
    several = "is one of these, which could not be told apart" if len(finding.suspects) > 1 else "is"
    for line in (f"The first {first} for {finding.benchmark} {several}:", *finding.suspects):
        output().print(literal(line, "bold"), soft_wrap=True)


def run_and_present(request: Request, cluster: ClusterOptions | None = None) -> Verdict:
    with progress_bar() as progress:
        recording = gate_on_cluster(cluster, request, progress) if cluster else run_gate(request, progress)
    write_recording(recording, request.logs / SAMPLES)
    return present(recording, request.logs)


def present(recording: Recording, out: Path | None) -> Verdict:
    verdict = decide(recording)
    if out is not None:
        say(f"wrote {write_reports(verdict, out)}")
    print_verdict(verdict, output())
    return verdict


def exit_as(verdict: Verdict) -> None:
    if verdict.failed:
        raise typer.Exit(1)
    if verdict.undecided:
        row = next(row for row in verdict.rows if row.undecided)
        if not row.replicates:
            raise KernelwatchError(f"no verdict on {row.benchmark}: {row.note}")
        raise KernelwatchError(
            f"{row.benchmark} looks much slower, but the samples scatter too much to tell; "
            "run it again with a larger --budget, or on a quieter machine"
        )
    if not verdict.passed:
        needed = f"on both sides in {FEWEST_REPLICATES} replicates or more"
        raise KernelwatchError(f"no benchmark was timed {needed}, or proved identical")
