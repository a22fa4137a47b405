"""The commands that compare two revisions."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.decide import decide
from kernelwatch.analysis.estimate import FEWEST_REPLICATES, FIRST_LOOK
from kernelwatch.analysis.excuse import allowances
from kernelwatch.cli import options
from kernelwatch.cli.terminal import output, progress_bar, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import reaches
from kernelwatch.gate.bisect import find_first_slow
from kernelwatch.gate.diff import diff_code
from kernelwatch.gate.request import Request
from kernelwatch.gate.run import run_gate
from kernelwatch.project import find_project
from kernelwatch.report.files import CODE_CHANGES, remove_reports, write_reports
from kernelwatch.report.markdown import code_changes_markdown
from kernelwatch.report.terminal import print_code_changes, print_verdict
from kernelwatch.report.text import literal
from kernelwatch.results.accepted import read_accepted
from kernelwatch.results.atomic import write_text
from kernelwatch.results.code_changes import write_code_changes
from kernelwatch.results.recording import SIDES, Record, Recording, read_recording, write_recording
from kernelwatch.results.shards import merge_shards
from kernelwatch.results.verdict import Verdict, compared_commit

GATE_FOLDER = Path(".kernelwatch/gate")
_SAMPLES = "samples.parquet"
_DIFF = "diff.md"


def gate(
    base: options.Base,
    head: options.Head = None,
    bench: options.Bench = None,
    out: options.Out = GATE_FOLDER,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
    always_time: Annotated[bool, typer.Option("--always-time", help="Time even what is proved identical.")] = False,
    budget: options.Budget = None,
    replicates: options.Replicates = FIRST_LOOK,
    jobs: options.Jobs = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Take only the I-th of N shares.")] = "1/1",
    env: options.Env = None,
    base_env: Annotated[str | None, typer.Option(metavar="ENV", help="As --env, for base alone.")] = None,
    head_env: Annotated[str | None, typer.Option(metavar="ENV", help="As --env, for head alone.")] = None,
    config: options.Config = None,
    merge_base: options.MergeBase = False,
) -> None:
    """Time BASE and HEAD as live pairs; fail if HEAD is slower, wrong or broken."""
    catch, seconds, share = options.read_slowdown(slowdown), options.read_budget(budget), options.read_shard(shard)
    request = replace(
        options.new_request(base, head, bench, config, env, out, merge_base),
        environments={"base": base_env or env, "head": head_env or env},
        replicates=replicates,
        jobs=jobs,
        slowdown=catch,
        budget=seconds,
        shard=share,
        strict=strict,
        always_time=always_time,
    )
    _exit_as(run_and_present(request))


def judge(
    samples: Annotated[
        list[Path], typer.Argument(help="A gate's samples.parquet or its folder, one for each shard; or a CSV file.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the verdict and reports there.")] = None,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
) -> None:
    """Draw the verdict again from stored samples, or from all the shards of a run."""
    catch, paths = options.read_slowdown(slowdown), [path / _SAMPLES if path.is_dir() else path for path in samples]
    recording = merge_shards({path: read_recording(path) for path in paths})
    recording = _with_later_acceptances(recording)
    if catch:
        names = [*recording.records, *map(str, recording.samples.get("benchmark", ()))]
        records = {
            name: replace(recording.records.get(name, Record()), slowdown=catch) for name in dict.fromkeys(names)
        }
        recording = replace(recording, records=records)
    if strict:
        recording = replace(recording, context=recording.context | {"strict": True})
    if out is not None and len(paths) > 1 and not any(path.resolve() == (out / _SAMPLES).resolve() for path in paths):
        write_recording(recording, out / _SAMPLES)
    _exit_as(_present(recording, out))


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
    if not re.fullmatch(r"cpu|sm_\d+", arch):
        raise KernelwatchError(f"--arch is cpu or an architecture such as sm_90, not {arch!r}")
    request = options.new_request(base, head, bench, config, env, out, merge_base)
    for name in (_DIFF, CODE_CHANGES):
        (out / name).unlink(missing_ok=True)
    with progress_bar() as progress:
        found = diff_code(request, arch, progress)
    write_code_changes(found, out / CODE_CHANGES)
    write_text(out / _DIFF, code_changes_markdown(found))
    print_code_changes(found, output())
    if any(change.blocks for change in found.changes):
        raise typer.Exit(1)
    if all(change.status == "failed" for change in found.changes):
        raise KernelwatchError("no benchmark could be previewed")


def bisect(
    good: Annotated[str, typer.Argument(help="A commit that is fast.")],
    bad: Annotated[str, typer.Argument(help="A later commit that is slow.")],
    bench: options.Bench = None,
    out: options.Out = Path(".kernelwatch/bisect"),
    slowdown: options.Slowdown = None,
    budget: options.Budget = None,
    replicates: options.Replicates = FIRST_LOOK,
    jobs: options.Jobs = None,
    env: options.Env = None,
    config: options.Config = None,
) -> None:
    """Find the first slow commit, and confirm it against the one before."""
    catch, seconds = options.read_slowdown(slowdown), options.read_budget(budget)
    request = options.new_request(good, bad, bench, config, env, out)
    request = replace(request, slowdown=catch, budget=seconds, replicates=replicates, jobs=jobs)
    _clear(out)
    with progress_bar() as progress:
        finding = find_first_slow(request, progress)
    write_recording(finding.confirmation, out / _SAMPLES)
    verdict = _present(finding.confirmation, out)
    if not any(row.benchmark == finding.benchmark and row.verdict == "slower" for row in verdict.rows):
        where = f"half of the loss in {finding.benchmark} is reached at {finding.suspects[-1]}"
        raise KernelwatchError(f"{where}, but that step alone is not clearly slower; the loss may be gradual")
    several = "is one of these, which could not be told apart" if len(finding.suspects) > 1 else "is"
    for line in (f"The first slow commit for {finding.benchmark} {several}:", *finding.suspects):
        output().print(literal(line, "bold"), soft_wrap=True)


def run_and_present(request: Request) -> Verdict:
    _clear(request.logs)
    with progress_bar() as progress:
        recording = run_gate(request, progress)
    write_recording(recording, request.logs / _SAMPLES)
    return _present(recording, request.logs)


def _with_later_acceptances(recording: Recording) -> Recording:
    """What was accepted for this very comparison after it was timed."""
    base, head = (compared_commit(recording.context, side) for side in SIDES)
    if base is None:
        return recording
    try:
        project = find_project(Path.cwd())
    except KernelwatchError:
        return recording
    own = [one for one in read_accepted(project) if base.startswith(one.after) and (head or "").startswith(one.commit)]
    # One that names no commit belongs to the change in this checkout, not to another from the same base.
    own = [one for one in own if one.commit or reaches(project, "HEAD", head or base)]
    accepted = (recording.context.get("accepted") or {}) | allowances(own)
    return replace(recording, context=recording.context | {"accepted": accepted}) if own else recording


def _clear(out: Path) -> None:
    remove_reports(out)
    (out / _SAMPLES).unlink(missing_ok=True)


def _present(recording: Recording, out: Path | None) -> Verdict:
    verdict = decide(recording)
    if out is not None:
        say(f"wrote {write_reports(verdict, out)}")
    print_verdict(verdict, output())
    return verdict


def _exit_as(verdict: Verdict) -> None:
    if verdict.blocked:
        raise typer.Exit(1)
    if not verdict.passed:
        needed = f"on both sides in {FEWEST_REPLICATES} replicates or more"
        raise KernelwatchError(f"no benchmark was timed {needed}, or proved identical")
