"""The files that hold a verdict."""

from pathlib import Path

from kernelwatch.report.html import verdict_html
from kernelwatch.report.markdown import verdict_markdown
from kernelwatch.results.atomic import write_text
from kernelwatch.results.verdict import Verdict, write_verdict

VERDICT, _MARKDOWN, _HTML, _PLOT = "verdict.json", "report.md", "report.html", "intervals.svg"
CODE_CHANGES = "diff.json"


def write_reports(verdict: Verdict, folder: Path) -> Path:
    """Returns the page to open."""
    # matplotlib takes longer to import than most commands take to run.
    from kernelwatch.report.plot import interval_plot

    remove_reports(folder)
    write_verdict(verdict, folder / VERDICT)
    if plot := interval_plot(verdict.rows):
        write_text(folder / _PLOT, plot)
    write_text(folder / _MARKDOWN, verdict_markdown(verdict, _PLOT if plot else None))
    write_text(folder / _HTML, verdict_html(verdict, plot))
    return folder / _HTML


def remove_reports(folder: Path) -> None:
    """Lest a run that ends early leave the last run's verdict to be taken for its own."""
    for name in (VERDICT, _MARKDOWN, _HTML, _PLOT):
        (folder / name).unlink(missing_ok=True)
