"""Shows a verdict, and ends a command with its status."""

from pathlib import Path

import typer

from kernelwatch.analysis.decide import decide
from kernelwatch.analysis.looks import FEWEST_REPLICATES
from kernelwatch.cli.terminal import output, say
from kernelwatch.errors import KernelwatchError
from kernelwatch.report.files import SAMPLES, write_reports
from kernelwatch.report.terminal import print_verdict
from kernelwatch.results.recording import Recording
from kernelwatch.results.samples_file import write_recording
from kernelwatch.results.verdict import Verdict


def store_and_present(recording: Recording, out: Path) -> Verdict:
    write_recording(recording, out / SAMPLES)
    return present(recording, out)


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
