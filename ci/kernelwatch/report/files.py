"""The files in a run's folder. One that kernelwatch did not write is never replaced or removed."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logs import HEADING, LOGS
from kernelwatch.report.charts import CHART_FILES, sweep_charts
from kernelwatch.report.html import verdict_html
from kernelwatch.report.markdown import verdict_markdown
from kernelwatch.report.plot import interval_plot
from kernelwatch.report.svg import sheet
from kernelwatch.results.atomic import remove_drafts, write_text
from kernelwatch.results.verdict import Verdict, write_verdict

VERDICT, _MARKDOWN, _HTML, _PLOT = "verdict.json", "report.md", "report.html", "intervals.svg"
SAMPLES, CODE_CHANGES, DIFF = "samples.parquet", "diff.json", "diff.md"
REPORTS = (VERDICT, _MARKDOWN, _HTML, _PLOT, *CHART_FILES)
GATE_FILES = (*LOGS, *REPORTS, SAMPLES)
DIFF_FILES = (*LOGS, CODE_CHANGES, DIFF)

_HEADLINE = (
    r"(PASS|FAIL|UNDECIDED): (no bench|\d+ "
    r"(wrong|failed|slower|inconclusive|removed|added|faster|unchanged|skipped|with (more|less) memory))"
)
_BEGINNINGS = {
    VERDICT: r'\{\n  "version": \d+,\n  "outcome": "(pass|fail)",\n  "compared": ',
    _MARKDOWN: f"## {_HEADLINE}",
    _HTML: f"<!doctype html>.*?\"default-src 'none'.*?<title>{_HEADLINE}",
    **dict.fromkeys((_PLOT, *CHART_FILES), r"<svg .*?fill: var\(--paper, #fffffe\)"),
    CODE_CHANGES: r'\{\n  "version": \d+,\n  "arch": ',
    DIFF: r"## Generated code for `\w+`: \d+ of \d+ differ",
    **dict.fromkeys(LOGS, re.escape(HEADING)),
}
_BEGINNING_BYTES = 4096


def write_reports(verdict: Verdict, folder: Path) -> Path:
    """Returns the page to open."""
    clear_folder(folder, REPORTS)
    write_verdict(verdict, folder / VERDICT)
    if plot := interval_plot(verdict):
        write_text(folder / _PLOT, plot)
    charts = sweep_charts(verdict)
    for chart in itertools.chain(*charts.by_sweep.values()):
        write_text(folder / chart.file, sheet([chart.legend, chart.panels]))
    write_text(folder / _MARKDOWN, verdict_markdown(verdict, _PLOT if plot else None, charts))
    write_text(folder / _HTML, verdict_html(verdict, plot, charts))
    return folder / _HTML


def clear_folder(folder: Path, names: Iterable[str]) -> None:
    """Remove an earlier run's files, lest they be taken for this run's. Raises if somebody else's has such a name."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise KernelwatchError(f"{folder} is a file; --out needs a folder")
    remove_drafts(folder)
    present = [folder / name for name in names if (folder / name).exists() or (folder / name).is_symlink()]
    foreign = [path for path in present if not _is_ours(path)]
    for path in present:
        if path not in foreign:
            path.unlink()
    if foreign:
        raise KernelwatchError(
            f"kernelwatch did not write {', '.join(map(str, foreign))}, and will not replace it; "
            "move it away, or name another folder with --out"
        )


def _is_ours(path: Path) -> bool:
    """By its content, which stays true when a folder is copied, or passed on as a CI artifact."""
    if path.is_symlink() or not path.is_file():
        return False
    if path.name == SAMPLES:
        return _recording_version(path) is not None
    with path.open(encoding="utf-8", errors="replace") as file:
        if re.match(_BEGINNINGS[path.name], file.read(_BEGINNING_BYTES), re.DOTALL):
            return True
    # The logs beside samples of version 1 have no heading.
    return path.name in LOGS and (".kernelwatch" in path.parts or _recording_version(path.with_name(SAMPLES)) == 1)


def _recording_version(path: Path) -> int | None:
    from kernelwatch.results.samples_file import recording_version  # A gate that finds no old samples starts sooner.

    return recording_version(path)
