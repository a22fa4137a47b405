"""The commands that show or export asv results without analysing them."""

from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli.histories import find_results, open_history
from kernelwatch.cli.options import Source
from kernelwatch.cli.terminal import output, say
from kernelwatch.report.results import print_results
from kernelwatch.results import details
from kernelwatch.results.export import check_export_name, export_table
from kernelwatch.results.history import read_latest
from kernelwatch.settings import Settings, read_settings


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .csv or .parquet.")],
    source: Source = None,
) -> None:
    """Write asv results as one table, with a row for each value."""
    check_export_name(out)
    table = open_history(source)[0].table()
    export_table(table, out)
    say(f"wrote {len(table)} rows to {out}")


def show(source: Source = None) -> None:
    """Print the asv results that were written last."""
    folder, projects = find_results(source)
    latest = read_latest(folder, say)
    settings = read_settings(projects[0].root) if projects else Settings()
    (path,) = latest.runs["path"]
    print_results(latest, details.read_details(path.with_suffix(details.SUFFIX)), settings.controls, output())
