"""The command that computes a verdict from stored samples."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kernelwatch.analysis.excuse import allowances, breakages
from kernelwatch.analysis.judge import units_of
from kernelwatch.cli import options
from kernelwatch.cli.tables import terms_at_hand
from kernelwatch.cli.verdicts import exit_as, present
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.accepted import reaches
from kernelwatch.project import find_project
from kernelwatch.report.files import REPORTS, SAMPLES, clear_folder
from kernelwatch.results.accepted import read_accepted, read_broken
from kernelwatch.results.recording import SIDES, Record, Recording
from kernelwatch.results.samples_file import read_recording, write_recording
from kernelwatch.results.shards import merge_shards
from kernelwatch.results.verdict import in_environment, series_name
from kernelwatch.series import Series


def judge(
    samples: Annotated[
        list[Path], typer.Argument(help="A gate's output folder or samples.parquet for each shard, or your own table.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the verdict and reports there.")] = None,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
) -> None:
    """Recompute the verdict from stored samples, or combine the shards of a run."""
    if out is not None:
        clear_folder(out, REPORTS)
    catch, paths = options.read_slowdown(slowdown), [path / SAMPLES if path.is_dir() else path for path in samples]
    recording = merge_shards({path: read_recording(path) for path in paths})
    recording = _with_later_acceptances(_with_bare_series(recording))
    if catch:
        for record in recording.comparisons().values():
            record.slowdown = catch
    if strict:
        recording = replace(recording, context=msgspec.structs.replace(recording.context, strict=True))
    if out is not None and len(paths) > 1 and not any(path.resolve() == (out / SAMPLES).resolve() for path in paths):
        clear_folder(out, [SAMPLES])
        write_recording(recording, out / SAMPLES)
    exit_as(present(recording, out))


def _with_bare_series(recording: Recording) -> Recording:
    """A record for each series that has only samples, on the terms that the gate would give it."""
    known = recording.comparisons()
    names = [name for name in map(str, recording.samples["benchmark"].dropna().unique()) if name not in known]
    if not names:
        return recording
    settings, listed = terms_at_hand(names)
    units, records = units_of(recording.samples), {}
    for name in names:
        series = Series(name)
        if benchmark := listed.get(name):
            series = Series(name, unit=benchmark.unit, declared_higher_is_better=benchmark.higher_is_better)
        series = replace(series, unit=units.get(name, series.unit))
        terms = settings.of(name)
        higher_is_better = series.higher_is_better(terms.get("higher_is_better"))
        records[name] = Record(unit=series.unit, slowdown=terms["slowdown"], higher_is_better=higher_is_better)
    return replace(recording, records=recording.records | records)


def _with_later_acceptances(recording: Recording) -> Recording:
    """What was accepted for this very comparison after it was timed."""
    base, head = (recording.context.commit_of(side) for side in SIDES)
    if base is None:
        return recording
    try:
        project = find_project(Path.cwd())
    except KernelwatchError:
        return recording
    # An entry that names no commit belongs to the change in this checkout, not to another from the same base.
    is_this_change = reaches(project, "HEAD", head or base)
    own = [one for one in read_accepted(project) if base.startswith(one.after) and (head or "").startswith(one.commit)]
    slower = allowances(one for one in own if one.commit or is_this_change)

    series = {series_name(row, one.environment): one for row, one in recording.records.items()}
    names = {*recording.records, *series, *(in_environment(name, one.environment) for name, one in series.items())}
    listed = [one for one in read_broken(project) if one.benchmark in names]
    broken = breakages(listed, [one for one in listed if one.after and base.startswith(one.after) and is_this_change])
    stored = recording.context
    by_this_change = {name: entry for name, entry in broken.items() if entry.by_this_change}
    context = msgspec.structs.replace(
        stored, accepted=stored.accepted | slower, broken=broken | stored.broken | by_this_change
    )
    return replace(recording, context=context)
