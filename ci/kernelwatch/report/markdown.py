"""`report.md`, in GitHub's dialect. Other people's text goes in code spans, where it can neither link nor mention."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kernelwatch.report import wording
from kernelwatch.report.text import printable
from kernelwatch.results.code_changes import CodeChanges
from kernelwatch.results.verdict import Row, Verdict

_WORD = re.compile(r"\S*[^\s.,;:]")
_PLAIN_WORD = re.compile(r"-?\d[\d.]*|[^\W_]+(['/][^\W_]+)*")


def verdict_markdown(verdict: Verdict, plot: str | None) -> str:
    """`plot` is the name of the file with the interval plot."""
    return "\n\n".join(_verdict_blocks(verdict, plot)) + "\n"


def code_changes_markdown(found: CodeChanges) -> str:
    listed = [change for change in found.changes if change.status != "same"]
    blocks = [f"## Generated code for {_code(found.arch)}: {len(listed)} of {len(found.changes)} differ"]
    blocks += [f"> {_prose(note)}" for note in found.notes]
    for change in listed:
        blocks += [f"### {change.status}: {_code(change.benchmark)}", _code(change.cause)]
        blocks += [_folded("Generated source", _fenced(change.diff, "diff"))] * bool(change.diff)
    return "\n\n".join(blocks) + "\n"


def _verdict_blocks(verdict: Verdict, plot: str | None) -> Iterator[str]:
    yield f"## {wording.outcome(verdict)}: {wording.tally(verdict)}"
    if shifts := wording.shifts(verdict):
        yield f"Worse as a whole: {', '.join(map(_code, shifts))}."
    yield from (f"> {_prose(note)}" for note in verdict.notes)
    flagged, quiet = wording.by_attention(verdict)
    if flagged:
        yield _row_table(flagged)
    if plot:
        yield f"![Each benchmark's change, with its interval]({plot})"
    for row in flagged:
        yield from _row_blocks(verdict, row)
    if verdict.suites:
        yield "### Suites"
        titles = ["suite", *wording.suite_cells(verdict.suites[0])]
        yield _table(titles, ([_code(one.name), *wording.suite_cells(one).values()] for one in verdict.suites), left=1)
    if quiet:
        notes = [f"- {_code(row.benchmark)}: {_code(row.note)}" for row in quiet if row.note]
        yield _folded(f"{len(quiet)} unchanged", "\n".join([_row_table(quiet), "", *notes]).strip())
    if facts := wording.setting(verdict):
        yield "\n".join(f"- {title}: {_code(fact)}" for title, fact in facts.items())


def _row_blocks(verdict: Verdict, row: Row) -> Iterator[str]:
    yield f"### {wording.label(row)}: {_code(row.benchmark)}"
    said = [row.note and _code(row.note), *wording.remarks(row), row.cause and f"Cause: {_code(row.cause)}"]
    if any(said):
        yield "\n".join(f"- {line}" for line in said if line)
    if row.diff:
        yield _folded("Generated source", _fenced(row.diff, "diff"))
    if row.trace:
        yield _folded("Error", _fenced(row.trace, "text"))
    if command := wording.command(verdict, row):
        yield _fenced(command, "sh")
    if command := wording.accept_command(verdict, row):
        yield _folded("If it is intended, give the reason and commit the file", _fenced(command, "sh"))


def _row_table(rows: Sequence[Row]) -> str:
    titles = wording.columns(rows)

    def line(row: Row) -> list[str]:
        cells = wording.cells(row)
        label = f"**{row.verdict}**" if row.blocks else wording.label(row)
        # A unit is the suite's own text.
        figures = (_prose(cells[title]) if title in ("base", "head") else cells[title] for title in titles)
        return [label, _code(row.benchmark), *figures]

    return _table(["verdict", "benchmark", *titles], map(line, rows), left=2)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """The first `left` columns are text, and the others figures."""
    rule = ["---" if place < left else "--:" for place in range(len(titles))]
    lines = ([cell.replace("|", "\\|") for cell in row] for row in (titles, rule, *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, _longest_ticks(text) + 1)
    lines = printable(text.strip("\n"), keep="\n\t")
    return f"{fence}{language}\n{lines}\n{fence}"


def _code(text: str) -> str:
    ticks, space = "`" * (_longest_ticks(text) + 1), " " * ("`" in text or not text)
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _prose(text: str) -> str:
    """A sentence in which any word that could be markup, a link or a mention is a code span."""
    return _WORD.sub(lambda word: word[0] if _PLAIN_WORD.fullmatch(word[0]) else _code(word[0]), printable(text))
