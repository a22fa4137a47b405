"""The commands that show the history of results: as a site, and as a figure."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.analysis.branches import branches_of
from kernelwatch.cli.histories import open_history
from kernelwatch.cli.options import Bench, Branch, Out, read_patterns
from kernelwatch.cli.tables import open_table
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing
from kernelwatch.results.history import History
from kernelwatch_dashboard.branch_pages import branch_pages
from kernelwatch_dashboard.data import DashboardData, prepare_data, prepare_table
from kernelwatch_dashboard.selection import choose_history, choose_roofline
from kernelwatch_dashboard.serve import LOOPBACK, open_server
from kernelwatch_dashboard.site import build_site

_SITE = Path(".kernelwatch/dashboard")
_FORMATS = ("svg", "png", "pdf")

Source = Annotated[
    Path | None,
    typer.Argument(help="asv results, or a table with columns series, position, value. Default: the project's."),
]


def dashboard(
    source: Source = None,
    out: Out = _SITE,
    branch: Branch = None,
    serve: Annotated[bool, typer.Option("--serve", help="Also serve the site on 127.0.0.1 until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for --serve; 0 picks a free one.")] = 8765,
) -> None:
    """Build a static site that shows what regressed, by how much, at which commit and why."""
    branches, prepare = _open_branches(source, branch)
    pages = branch_pages([one.branch for one in branches], str(source) if source else None, branch)
    page = build_site(map(prepare, branches), pages, out)
    if out == _SITE and not (out / ".gitignore").exists():
        # The default folder lies in the checkout. Another may be meant to be committed.
        (out / ".gitignore").write_text("*\n")
    say(f"the dashboard is at {page.absolute().as_uri()}")
    if serve:
        with open_server(out, port) as server, suppress(KeyboardInterrupt):
            say(f"serving it at http://{LOOPBACK}:{server.server_port}/ until Ctrl-C")
            server.serve_forever()


def plot(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .svg, .png or .pdf.")],
    source: Source = None,
    bench: Bench = None,
    branch: Branch = None,
    on: Annotated[str, typer.Option(metavar="MACHINE[/ENV]", help="Draw only this machine's results.")] = "",
    roofline: Annotated[bool, typer.Option("--roofline", help="Draw the latest results on a roofline chart.")] = False,
) -> None:
    """Draw the history of a few series, or a machine's roofline, as an image file."""
    suffix = out.suffix.lower()[1:]
    if suffix not in _FORMATS:
        raise KernelwatchError(f"cannot tell the format of {out}: its name must end in .svg, .png or .pdf")
    patterns = read_patterns(bench)
    branches, prepare = _open_branches(source, branch)
    data = prepare(branches[0])
    figure = (choose_roofline if roofline else choose_history)(data, patterns, on)
    # matplotlib takes longer to import than most commands take to run.
    from kernelwatch_dashboard.drawing import render

    with replacing(out) as draft:
        draft.write_bytes(render(figure, suffix))
    say(f"wrote {out}")


def _open_branches(source: Path | None, branch: str | None) -> tuple[list[History], Callable[[History], DashboardData]]:
    """Each branch's history, and the function that analyses one."""
    if source is not None and source.is_file():
        table, settings = open_table(source)
        return branches_of(table, None, branch, say), lambda one: prepare_table(one, settings)
    history, project = open_history(source)
    return branches_of(history, project, branch, say), lambda one: prepare_data(one, project, say)
