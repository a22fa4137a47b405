"""The command that adds other tools' result files to the history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli.options import Config
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.project import project_at, read_project
from kernelwatch.report.text import counted
from kernelwatch.results.imports.columns import ROLES
from kernelwatch.results.imports.found import Options
from kernelwatch.results.imports.runs import read_runs
from kernelwatch.results.imports.storing import Imported, store_imported

_MACHINES_SHOWN = 3


def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Result files, or folders of them.")],
    commit: Annotated[str, typer.Option(metavar="REV", help="The commit of the files that name none.")] = "",
    date: Annotated[str, typer.Option(metavar="2025-01-31", help="The date of a commit that git lacks.")] = "",
    allow_dirty: Annotated[
        bool, typer.Option("--allow-dirty", help="Also take results that were measured with uncommitted changes.")
    ] = False,
    machine: Annotated[str, typer.Option(metavar="NAME", help="Where they were measured. Default: as they say.")] = "",
    env: Annotated[str, typer.Option(metavar="NAME", help="The environment's name. Default: imported.")] = "",
    name: Annotated[str, typer.Option(metavar="SUITE", help="Put this before each benchmark's name.")] = "",
    unit: Annotated[str, typer.Option(metavar="ms", help="The unit of the values that have none.")] = "",
    higher_is_better: Annotated[
        bool | None,
        typer.Option(
            "--higher-is-better/--lower-is-better", help="Needed for a unit that does not tell, such as points."
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=TITLE", help=f"What a table's column holds: {', '.join(ROLES)}. Repeatable."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="TITLE", help="A column that holds a parameter; repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="TITLE", help="A column to leave out; repeatable.")
    ] = None,
    perf_report: Annotated[
        bool, typer.Option("--perf-report", help="Read tables as Triton's, whatever their columns are called.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Replace what these files stored at their commits when last imported.")
    ] = False,
    results: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder. Default: the project's.")
    ] = None,
    config: Config = None,
) -> None:
    """Add other tools' result files to the history.

    It reads the JSON of pytest-benchmark, Google Benchmark, NVBench, hyperfine and Bencher, the CSV of Triton's
    perf_report, Google Benchmark and hyperfine, and tables with a row for each value.
    """
    options = Options(
        commit=commit,
        date=date,
        machine=machine,
        env=env,
        name=name,
        unit=unit,
        higher_is_better=higher_is_better,
        allow_dirty=allow_dirty,
        is_perf_report=perf_report,
        columns=_read_columns(column or []),
        params=param or [],
        ignored=ignore or [],
    )
    project = read_project(config) if config else project_at(Path.cwd())
    folder = results or project.results_dir
    repo = next((clone for clone in reversed(project.clones) if clone.is_dir()), project.repo)
    imports = read_runs(files, options, repo, say)
    outcome = store_imported(folder, imports, again)
    if outcome.changed_files:
        say(f"imported {_summary(imports)} into {folder}")
        for remark in _remarks(imports):
            say(remark)
    else:
        say(f"nothing changed: {folder} already holds {_summary(imports)}")
    if outcome.already_measured:
        say(f"left out {counted(outcome.already_measured, 'result')} of series that are measured at their commit")


def _read_columns(given: Sequence[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for text in given:
        role, _, title = text.partition("=")
        if role not in ROLES or not title:
            raise KernelwatchError(f"--column is written ROLE=TITLE, not {text!r}; the roles are {', '.join(ROLES)}")
        columns.setdefault(role, []).append(title)
    return columns


def _summary(imports: Sequence[Imported]) -> str:
    series = {
        (one.run.machine["machine"], one.run.env, reading.series.name) for one in imports for reading in one.readings
    }
    commits = {one.run.commit for one in imports}
    machines = sorted({one.run.machine["machine"] for one in imports})
    where = ", ".join(machines) if len(machines) <= _MACHINES_SHOWN else counted(len(machines), "machine")
    return f"{len(series)} series at {counted(len(commits), 'commit')} on {where}"


def _remarks(imports: Sequence[Imported]) -> list[str]:
    readings = [reading for one in imports for reading in one.readings]
    remarks = []
    if failed := [reading for reading in readings if reading.failure]:
        remarks.append(f"{len(failed)} failed, such as {failed[0].series.name}: {failed[0].failure}")
    if doubtful := next((one.series for one in readings if one.series.direction_in_doubt()), None):
        remarks.append(f"lower is taken to be better for {doubtful.benchmark}; if it is not, add --higher-is-better")
    if len({one.run.machine["machine"] for one in imports}) > _MACHINES_SHOWN:
        remarks.append("each machine has series of its own; --machine NAME joins those that are alike")
    return remarks
