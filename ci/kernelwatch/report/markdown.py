"""`report.md` and `diff.md`, whose parts also make up a comment."""

from collections.abc import Iterator, Sequence

from kernelwatch.report import wording
from kernelwatch.report.markup import code, fenced, folded, prose, table
from kernelwatch.results.code_changes import CodeChange, CodeChanges
from kernelwatch.results.verdict import Row, Verdict


def verdict_markdown(verdict: Verdict, plot: str | None) -> str:
    """`plot` is the name of the file with the interval plot."""
    return "\n\n".join(_verdict_blocks(verdict, plot)) + "\n"


def code_changes_markdown(found: CodeChanges) -> str:
    listed = [change for change in found.changes if change.status != "same"]
    blocks = [f"## Generated code for {code(found.arch)}: {len(listed)} of {len(found.changes)} differ"]
    blocks += [f"> {prose(note)}" for note in found.notes]
    blocks += [block for change in listed for block in change_blocks(change)]
    return "\n\n".join(blocks) + "\n"


def change_blocks(change: CodeChange) -> list[str]:
    blocks = [f"### {change.status}: {code(change.benchmark)}", code(change.cause)]
    if change.diff:
        blocks.append(folded("Kernel source", fenced(change.diff, "diff")))
    return blocks


def _verdict_blocks(verdict: Verdict, plot: str | None) -> Iterator[str]:
    yield f"## {wording.outcome(verdict)}: {wording.tally(verdict)}"
    if shifts := wording.shifts(verdict):
        yield f"Worse as a whole: {', '.join(map(code, shifts))}."
    yield from (f"> {prose(note)}" for note in verdict.notes)
    flagged, quiet = wording.by_attention(verdict)
    if flagged:
        yield row_table(flagged)
    if plot:
        yield f"![Each benchmark's change, with its interval]({plot})"
    for row in flagged:
        yield from row_blocks(verdict, row)
    for title, lines in wording.suspects(verdict).items():
        yield list_block(title, lines)
    if verdict.skipped:
        yield list_block(f"{len(verdict.skipped)} skipped", wording.skips(verdict))
    if verdict.suites:
        yield "### Suites"
        titles = ["suite", *wording.suite_cells(verdict, verdict.suites[0])]
        suites = ([code(one.name), *wording.suite_cells(verdict, one).values()] for one in verdict.suites)
        yield table(titles, suites, left=1)
    if quiet:
        notes = [f"- {code(row.benchmark)}: {code(row.note)}" for row in quiet if row.note]
        yield folded(f"{len(quiet)} unchanged", "\n".join([row_table(quiet), "", *notes]).strip())
    if facts := wording.setting(verdict):
        yield "\n".join(f"- {title}: {code(fact)}" for title, fact in facts.items())


def row_blocks(verdict: Verdict, row: Row) -> Iterator[str]:
    yield f"### {wording.label(row)}: {code(row.benchmark)}"
    said = [row.note and code(row.note), *wording.remarks(row), row.cause and f"Cause: {code(row.cause)}"]
    if any(said):
        yield "\n".join(f"- {line}" for line in said if line)
    if row.diff:
        yield folded("Kernel source", fenced(row.diff, "diff"))
    if row.trace:
        yield folded("Error", fenced(row.trace, "text"))
    if command := wording.command(verdict, row):
        yield fenced(command, "sh")
    if command := wording.accept_command(verdict, row):
        yield folded("How to accept this", f"{wording.how_to_accept(row)}\n\n{fenced(command, 'sh')}")


def list_block(title: str, lines: Sequence[str]) -> str:
    return folded(title, "\n".join(f"- {code(line)}" for line in lines))


def row_table(rows: Sequence[Row]) -> str:
    titles = wording.columns(rows)

    def line(row: Row) -> list[str]:
        cells = wording.cells(row)
        label = f"**{wording.label(row)}**" if row.blocks else wording.label(row)
        # A unit is the suite's own text.
        figures = (prose(cells[title]) if title in ("base", "head") else cells[title] for title in titles)
        return [label, code(row.benchmark), *figures]

    return table(["verdict", "benchmark", *titles], map(line, rows), left=2)
