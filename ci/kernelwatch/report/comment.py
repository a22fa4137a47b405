"""What a pull request is told: the worst first, within a comment's size, and how much is left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelwatch.redaction import without_credentials
from kernelwatch.report import wording
from kernelwatch.report.commands import LONGEST
from kernelwatch.report.lines import Line, lines_of, unfolded
from kernelwatch.report.markdown import change_blocks, line_blocks, line_table, list_block, waiver_block
from kernelwatch.report.markup import code, fenced, prose
from kernelwatch.report.text import counted, printable
from kernelwatch.results.code_changes import CodeChanges
from kernelwatch.results.context import Context
from kernelwatch.results.verdict import Row, Verdict

MOST_BYTES = 60_000
"""GitHub allows 65,536 characters."""
_ROWS_TO_TRY = (20, 10, 5, 2, 1)
_NAME, _SENTENCE, _LISTING = 300, 700, 4000
"""The bytes at which each kind of text is clipped."""
_MOST_COUNTERS = 10
_MOST_TRACE_LINES = 25


def verdict_comment(verdict: Verdict, run_url: str = "") -> str:
    """`verdict` has been through `vetted`."""
    title = f"**kernelwatch: {wording.outcome(verdict)}** · {wording.tally(verdict)}"
    flagged = lines_of(verdict)[0]
    if verdict.passed and not (verdict.notes or wording.shifts(verdict) or flagged):
        summary = _one_line(title, _compared(verdict, run_url))
        return _fitted(lambda most: iter([summary, _waivers(verdict, most)]))
    return _fitted(lambda most: _findings(f"### {title}", verdict, flagged, run_url, most))


def regression_comment(verdict: Verdict, run_url: str = "") -> str:
    """Of a commit that is merged. Only the rows that fail as slower are shown; the others say where a sweep is not."""
    slower = [line for line in lines_of(verdict)[0] if line.row.blocks and line.row.verdict == "slower"]
    counts = Counter("use more memory" if line.row.is_memory else "slower" for line in unfolded(slower))
    effects = " and ".join(f"{counted(count, 'benchmark')} {effect}" for effect, count in counts.items())
    title = (
        f"### **kernelwatch: this change made {effects}**\n\n"
        "The history of the main branch showed a step here, and a paired run of the two commits confirmed it."
    )
    merged = replace(verdict, is_merged=True, notes=[])
    return _fitted(lambda most: _findings(title, merged, slower, run_url, most))


def diff_comment(found: CodeChanges, run_url: str = "") -> str:
    listed = [change for change in found.changes if change.status != "same"]
    title = (
        f"**kernelwatch: not timed yet** · the generated code for {code(_clipped(found.arch, 20))} "
        f"differs in {len(listed)} of {counted(len(found.changes), 'benchmark')}"
    )
    title = _one_line(title, _link(run_url))

    def blocks(most: int) -> Iterator[str]:
        yield f"### {title}"
        yield "The gate's verdict will take the place of this, once a maintainer has approved its run on a GPU."
        yield from _notes(found.notes, most)
        for change in listed[:most]:
            name, cause = _clipped(change.benchmark, _NAME), _clipped(change.cause, _SENTENCE)
            yield from change_blocks(replace(change, benchmark=name, cause=cause, diff=_clipped_listing(change.diff)))
        yield _left_out([change.status for change in listed[most:]], "diff.md")

    return _fitted(blocks) if listed else title


def failure_comment(commit: str, cause: str, trace: str = "", run_url: str = "") -> str:
    title = f"**kernelwatch: no verdict** for `{commit[:8]}`: {code(_clipped(cause, _SENTENCE))}"
    title = _one_line(title, _link(run_url))
    # A program names the cause last.
    end = "\n".join(_clipped(line, _NAME, keep="\t") for line in trace.splitlines()[-_MOST_TRACE_LINES:])
    return f"{title}\n\n{fenced(end, 'text')}" if end.strip() else title


def no_code_comment(commit: str, run_url: str = "") -> str:
    return _one_line(f"**kernelwatch: nothing to time** · `{commit[:8]}` changes no code", _link(run_url))


def queue_comment(comment: str) -> str:
    """Of a merge group that did not pass, for the pull request that it was made for."""
    return f"In the merge queue, together with the target branch and the pull requests ahead of it:\n\n{comment}"


def _fitted(blocks: Callable[[int], Iterator[str]]) -> str:
    """`blocks` takes how many rows to show, and gets fewer until the comment fits. One row always does."""
    texts = ("\n\n".join(filter(None, blocks(most))) for most in _ROWS_TO_TRY)
    return next(text for text in texts if len(text.encode()) <= MOST_BYTES)


def _findings(title: str, verdict: Verdict, flagged: Sequence[Line], run_url: str, most: int) -> Iterator[str]:
    yield title
    yield _compared(verdict, run_url)
    if shifts := wording.shifts(verdict):
        more = f" and {len(shifts) - most} more" if len(shifts) > most else ""
        yield f"Worse as a whole: {', '.join(code(_clipped(one, _NAME)) for one in shifts[:most])}{more}."
    yield from _notes(verdict.notes, most)
    yield _waivers(verdict, most)
    # However many fail, a reviewer must see that something is excused.
    excused = [line for line in flagged[most:] if _is_excused(line)][: most // 4]
    shown = {line: _clipped_line(line) for line in (*flagged[:most], *excused)}
    if shown:
        yield line_table(list(shown.values()))
    yield _left_out([line.label for line in unfolded(line for line in flagged if line not in shown)], "report.html")
    notable = [line for line in shown if any(row.blocks or row.cause or row.note for row in line.rows)]
    told = [line for at, line in enumerate(notable) if 2 * at < most or _is_excused(line)]
    folds = sum(1 for line in told if line.members and line.row.blocks)
    # Long commands give way before lines do.
    longest = LONGEST * most // _ROWS_TO_TRY[0] // max(folds, 1)
    for line in told:
        is_whole = all(one.benchmark == row.benchmark for one, row in zip(shown[line].rows, line.rows, strict=True))
        # Without a context there are no commands, which would do something else with half a name.
        context = verdict.context if is_whole else Context()
        yield from line_blocks(replace(verdict, context=context), shown[line], most // 2, longest)
    if len(told) < len(notable):
        yield f"The details of the table's other {counted(len(notable) - len(told), 'row')} are in `report.html`."
    yield from _notes(wording.counters_notes(verdict), min(most, 2))
    for heading, lines in wording.suspects(verdict, most).items():
        yield list_block(heading, [_clipped(line, _NAME) for line in lines])
    if skips := wording.skips(verdict):
        lines = [_clipped(line, _NAME) for line in skips[:most]]
        yield list_block(f"{len(verdict.skipped)} skipped", wording.shortened(lines, len(skips)))


def _is_excused(line: Line) -> bool:
    return bool(line.row.accepted or line.row.known_broken)


def _waivers(verdict: Verdict, most: int) -> str:
    waivers = wording.waivers(verdict)
    return waiver_block(wording.shortened([_clipped(one, _SENTENCE) for one in waivers[:most]], len(waivers)))


def _notes(notes: Sequence[str], most: int) -> Iterator[str]:
    yield from (f"> {prose(_clipped(note, _SENTENCE))}" for note in notes[:most])
    if len(notes) > most:
        yield f"> And {counted(len(notes) - most, 'more note')}."


def _left_out(labels: Sequence[str], file: str) -> str:
    counts = ", ".join(f"{count} more {wording.after_count(label)}" for label, count in Counter(labels).items())
    return f"Left out: {counts}. The run's `{file}` has them all." if counts else ""


def _compared(verdict: Verdict, run_url: str) -> str:
    base, head = (verdict.commit_of(side) for side in ("base", "head"))
    parts = []
    if base:
        parts.append(f"`{head[:8]}` against `{base[:8]}`" if head else f"the working tree against `{base[:8]}`")
    if machine := wording.setting(verdict).get("machine"):
        parts.append(f"on {code(_clipped(machine, _NAME))}")
    return _one_line(" ".join(parts), _link(run_url))


def _link(run_url: str) -> str:
    return f"[the run]({run_url})" if run_url else ""


def _one_line(*parts: str) -> str:
    return " · ".join(part for part in parts if part)


def _clipped_line(line: Line) -> Line:
    """Its `place` is short already, and half of that would not be true."""
    members, memory = list(map(_clipped_line, line.members)), line.memory and _clipped_row(line.memory)
    return Line(_clipped_row(line.row), _clipped(line.name, _NAME), memory, members, line.place)


def _clipped_row(row: Row) -> Row:
    return replace(
        row,
        benchmark=_clipped(row.benchmark, _NAME),
        environment=_clipped(row.environment, _NAME),
        unit=_clipped(row.unit, 30),
        note=_clipped(row.note, _SENTENCE),
        cause=_clipped(row.cause, _SENTENCE),
        diff=_clipped_listing(row.diff),
        trace=_clipped_listing(row.trace),
        counters=[
            replace(one, title=_clipped(one.title, 80), unit=_clipped(one.unit, 30))
            for one in row.counters[:_MOST_COUNTERS]
        ],
    )


def _clipped(text: str, most_bytes: int, keep: str = "") -> str:
    text = without_credentials(text)
    spelled = printable(text[: most_bytes + 1], keep).encode()
    return text if len(spelled) <= most_bytes else spelled[:most_bytes].decode(errors="ignore") + "…"


def _clipped_listing(text: str) -> str:
    kept = _clipped(text, _LISTING, keep="\n\t")
    if kept == text:
        return text
    lost = text.rstrip("\n").count("\n") - kept.count("\n")
    return f"{kept}\n[{counted(lost, 'more line')} left out]" if lost > 0 else kept
