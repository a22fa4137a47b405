"""The commands that run a line's comparisons again, and that accept them. The rows are those of one line."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelwatch.analysis.excuse import limit_of, limit_text, percent
from kernelwatch.report.text import escaped, exact_pattern, printable
from kernelwatch.results.verdict import BUILD, SETUP, Row, Verdict
from kernelwatch.series import benchmark_of, timed_name

LONGEST = 30_000
"""The bytes that a command for many series may take, before a shorter form takes its place."""
_LONGEST_RERUN = 2000
_HOW = "Run this with your reason between the quotes, and commit the file that it writes."


class Accept(NamedTuple):
    how: str
    command: str


def rerun_command(verdict: Verdict, rows: Sequence[Row], longest: int = LONGEST) -> str:
    """Empty if the samples did not come from the gate. Peak memory is measured with its call's time."""
    row = rows[0]
    if not (words := verdict.context.command) or row.benchmark == SETUP:
        return ""
    if row.benchmark == BUILD:
        return shlex.join(words)
    end = words.index("--") if "--" in words else len(words)
    words, command = words[:end], words[end:]
    if row.series != row.benchmark and not {"--env", "--base-env", "--head-env"} & set(words):
        words = [*words, f"--env={printable(row.environment)}"]
    name = timed_name(row.series)
    pattern = _pattern(benchmark_of(name), rows, "", min(longest, _LONGEST_RERUN)) if rows[1:] else exact_pattern(name)
    return shlex.join([*words, "--bench", pattern, *command])


def accept_command(verdict: Verdict, rows: Sequence[Row], longest: int = LONGEST) -> Accept | None:
    """None if nothing can be accepted. Unless that is too long, it works where the verdict is not at hand."""
    row, base = rows[0], verdict.commit_of("base")
    if not (row.blocks and base) or row.benchmark == BUILD:
        return None
    how = _HOW
    if row.is_broken or row.benchmark == SETUP:
        words = ["--broken", *([] if row.broken_on_base else ["--base", base[:12]])]
        words += [word for one in rows for word in ("--name", one.benchmark)]
    else:
        limits = {one.series: limit for one in rows if (limit := limit_of(one))}
        if not limits:
            return None
        # Without its commit, an entry for a merged change would also excuse the change that brings it.
        words = [*([str(verdict.commit_of("head"))[:12]] if verdict.is_merged else []), "--base", base[:12]]
        words += [word for name, limit in limits.items() for word in ("--name", name, "--up-to", percent(limit))]
        if row.higher_is_better:
            most = limit_text(max(limits.values()), higher_is_better=True)
            how += f" It allows {'at most ' if rows[1:] else ''}{most}."
        if len(limits) < len(rows):
            how += f" It leaves out {len(rows) - len(limits)} series whose change has no size that a limit could bound."
    text = " ".join(map(_quoted if rows[1:] else shlex.quote, words))
    if rows[1:] and _size(text) > longest:
        pattern = _pattern(benchmark_of(row.series), rows, row.benchmark.removeprefix(row.series), longest)
        text = shlex.join([*(["--broken"] if row.is_broken else []), "--from", "verdict.json", "--bench", pattern])
        how = f"These are too many to name, so first fetch verdict.json from the run's files. {how}"
    return Accept(how, f"kernelwatch accept {text} --reason ''")


def _pattern(benchmark: str, rows: Sequence[Row], suffix: str, longest: int) -> str:
    """For just these series of a sweep, or if that is too long, for all of it."""
    start = f"^{escaped(benchmark)}\\("
    # Each parameter takes a level of recursion.
    if len(rows[0].params) > 50:
        return start
    exact = f"{start}{_alternatives(tuple(row.params.values()) for row in rows)}\\){escaped(suffix)}$"
    return exact if _size(exact) <= longest else start


def _alternatives(points: Iterable[tuple[str, ...]]) -> str:
    """Such as `(4096|8192), (bf16|f16)`: first values that go on alike share the rest."""
    rests: dict[str, list[tuple[str, ...]]] = {}
    for point in sorted(points, key=lambda point: (len(point[0]), point[0])):
        rests.setdefault(point[0], []).append(point[1:])
    firsts: dict[str, list[str]] = {}
    for first, rest in rests.items():
        firsts.setdefault(f", {_alternatives(rest)}" if rest[0] else "", []).append(escaped(first))
    return _either([_either(values) + rest for rest, values in firsts.items()])


def _either(patterns: Sequence[str]) -> str:
    return f"({'|'.join(patterns)})" if patterns[1:] else patterns[0]


def _quoted(word: str) -> str:
    """A repr's own quotes would take five characters each within a shell's single quotes."""
    return f'"{word}"' if "'" in word and re.fullmatch(r"[\w ,.'()\[\]=:/+-]+", word, re.ASCII) else shlex.quote(word)


def _size(text: str) -> int:
    return len(printable(text).encode())
