"""A verdict, or what `diff` found, in the terminal."""

from collections import Counter

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kernelwatch.report import wording
from kernelwatch.report.text import literal
from kernelwatch.results.code_changes import CodeChanges
from kernelwatch.results.verdict import Verdict

_STYLES = {
    "accepted": "yellow",
    "known broken": "yellow",
    "undecided": "bold yellow",
    "wrong": "bold red",
    "failed": "red",
    "slower": "bold red",
    "inconclusive": "yellow",
    "faster": "green",
}
_OUTCOME_STYLES = {"PASS": "bold green", "UNDECIDED": "bold yellow", "FAIL": "bold red"}
_MOST_LISTED = 5
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_FIGURES = ("base", "head", "change", "interval")


def print_verdict(verdict: Verdict, console: Console) -> None:
    numbers = (Column(title, justify="right", no_wrap=True) for title in _FIGURES)
    table = Table(Column("verdict", no_wrap=True), Column("benchmark", overflow="fold"), *numbers, box=None)
    for row in verdict.rows:
        cells = wording.cells(row)
        figures = (literal(cells[title]) for title in _FIGURES)
        table.add_row(Text(wording.label(row), _STYLES.get(wording.label(row), "")), literal(row.benchmark), *figures)
    if verdict.rows:
        console.print(table, "")

    if verdict.suites:
        titles = (Column(title, justify="right") for title in wording.suite_cells(verdict, verdict.suites[0]))
        table = Table(Column("suite", overflow="fold"), *titles, box=None)
        for suite in verdict.suites:
            table.add_row(literal(suite.name), *wording.suite_cells(verdict, suite).values())
        console.print(table, "")

    for row in verdict.rows:
        cause = row.cause if wording.needs_attention(row) else ""
        if said := [text for text in (row.note, *wording.remarks(row), cause) if text]:
            console.print(literal(f"{row.benchmark}: {'; '.join(said)}"), soft_wrap=True)
    for title, lines in wording.suspects(verdict, _MOST_LISTED).items():
        console.print(literal(f"{title}: {'; '.join(lines)}"), soft_wrap=True)
    skips = wording.skips(verdict)
    for line in skips[:_MOST_LISTED]:
        console.print(literal(f"Skipped {line}"), soft_wrap=True)
    if len(skips) > _MOST_LISTED:
        console.print(f"Skipped {len(skips) - _MOST_LISTED} more benchmarks, which the report lists.")
    for note in verdict.notes:
        console.print(literal(note), soft_wrap=True)
    outcome = Text(wording.outcome(verdict), _OUTCOME_STYLES[wording.outcome(verdict)])
    console.print(outcome + Text(f": {wording.tally(verdict)}"), soft_wrap=True)


def print_code_changes(found: CodeChanges, console: Console) -> None:
    listed = [change for change in found.changes if change.status != "same"]
    for change in listed:
        if change.diff:
            console.print(literal(change.benchmark, "bold"), soft_wrap=True)
            for line in change.diff.splitlines():
                console.print(literal(line, _DIFF_STYLES.get(line[:1], "")), soft_wrap=True)
            console.print()
    # After the diffs, so that it is what stays on the screen.
    for change in listed:
        console.print(literal(f"{change.status:8}{change.benchmark}: {change.cause}"), soft_wrap=True)
    for note in found.notes:
        console.print(literal(note), soft_wrap=True)
    counts = Counter(change.status for change in found.changes)
    console.print(literal(f"{found.arch}: {', '.join(f'{count} {name}' for name, count in counts.items())}", "bold"))
