"""The commands that compare revisions besides the gate: `diff` and `bisect`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.cli.terminal import output, progress_bar
from kernelwatch.cli.verdicts import store_and_present
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.bisect import find_first_slow
from kernelwatch.gate.diff import diff_code
from kernelwatch.report.files import CODE_CHANGES, DIFF, DIFF_FILES, GATE_FILES, clear_folder
from kernelwatch.report.markdown import code_changes_markdown
from kernelwatch.report.terminal import print_code_changes
from kernelwatch.report.text import literal
from kernelwatch.results.atomic import write_text
from kernelwatch.results.code_changes import write_code_changes
from kernelwatch.series import is_memory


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
    verdict = store_and_present(finding.confirmation, out)
    worse, first = ("larger", "commit with more memory") if is_memory(finding.benchmark) else ("slower", "slow commit")
    if not any(row.series == finding.benchmark and row.verdict == "slower" for row in verdict.rows):
        where = f"half of the loss in {finding.benchmark} is reached at {finding.suspects[-1]}"
        raise KernelwatchError(f"{where}, but that step alone is not clearly {worse}; the loss may be gradual")
    several = "is one of these, which could not be told apart" if len(finding.suspects) > 1 else "is"
    for line in (f"The first {first} for {finding.benchmark} {several}:", *finding.suspects):
        output().print(literal(line, "bold"), soft_wrap=True)
