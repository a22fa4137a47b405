"""The commands that read asv results as they are."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli.options import Source, open_history
from kernelwatch.cli.terminal import output, say
from kernelwatch.project import find_project
from kernelwatch.report.results import print_results
from kernelwatch.results import details
from kernelwatch.results.export import export_table
from kernelwatch.results.history import read_files, result_files


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A name that ends in .csv or .parquet.")],
    source: Source = None,
) -> None:
    """Write asv results as one table, with a row for each value."""
    table = open_history(source)[0].table()
    export_table(table, out)
    say(f"wrote {len(table)} rows to {out}")


def show(source: Source = None) -> None:
    """Print the asv results that were written last."""
    folder = source or find_project(Path.cwd()).results_dir
    latest = max(result_files(folder), key=lambda path: path.stat().st_mtime_ns)
    table = read_files(folder, [latest], say).table()
    print_results(table, details.read_details(latest.with_suffix(details.SUFFIX)), output())
