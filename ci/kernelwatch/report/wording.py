"""What every report says of a verdict, as plain text."""

import shlex
from collections import Counter
from collections.abc import Sequence

from kernelwatch.analysis.excuse import limit_of, limit_text, percent
from kernelwatch.report.text import change, exact_pattern, interval, printable, quantity
from kernelwatch.results.context import ComparedSide
from kernelwatch.results.verdict import BUILD, Row, SuiteMean, Verdict
from kernelwatch.series import benchmark_of


def outcome(verdict: Verdict) -> str:
    return "PASS" if verdict.passed else "UNDECIDED" if verdict.undecided else "FAIL"


def tally(verdict: Verdict) -> str:
    """Such as `2 slower, 40 unchanged (31 proved identical)`."""
    parts = []
    for name, count in Counter(row.verdict for row in verdict.rows).items():
        asides = Counter(filter(None, (_aside(row) for row in verdict.rows if row.verdict == name)))
        told = ", ".join(f"{number} {aside}" for aside, number in asides.items())
        parts.append(f"{count} {name} ({told})" if told else f"{count} {name}")
    if verdict.skipped:
        parts.append(f"{len(verdict.skipped)} skipped")
    text = ", ".join(parts) or "no benchmarks"
    if shard := verdict.context.shard:
        text += f", in shard {shard.index}/{shard.count}"
    return text if verdict.compared or verdict.failed else f"{text}; nothing was compared"


def label(row: Row) -> str:
    return row.verdict if row.identical else _aside(row) or row.verdict


def cells(row: Row) -> dict[str, str]:
    return {
        "base": quantity(row.base, row.unit),
        "head": quantity(row.head, row.unit),
        "change": "identical" if row.identical else change(row.ratio),
        "interval": interval(row.low, row.high),
        "replicates": str(row.replicates or ""),
        "roofline": "" if row.roofline is None else f"{row.roofline:.0%}",
    }


def columns(rows: Sequence[Row]) -> list[str]:
    """The cells that some row fills."""
    filled = [cells(row) for row in rows]
    return [title for title in (filled[0] if filled else ()) if any(one[title] for one in filled)]


def needs_attention(row: Row) -> bool:
    return row.verdict != "unchanged"


def by_attention(verdict: Verdict) -> tuple[list[Row], list[Row]]:
    """The rows that need it, and the others."""
    return list(filter(needs_attention, verdict.rows)), [row for row in verdict.rows if not needs_attention(row)]


def remarks(row: Row) -> list[str]:
    """What is to be said of a row besides its note and its cause."""
    said = []
    if row.verdict == "inconclusive" and row.replicates:
        seen = "there are too few replicates" if row.detectable is None else _detectable(row.detectable)
        if row.undecided:
            said.append("it looks several times worse than the slowdown to catch, so it does not pass")
        said.append(f"a slowdown of {percent(row.slowdown)} is neither shown nor ruled out; {seen}")
    if row.higher_is_better and needs_attention(row):
        said.append("higher is better")
    return said


def suite_cells(verdict: Verdict, suite: SuiteMean) -> dict[str, str]:
    shift = ("worse" if suite.ratio > 1 else "better") + " as a whole" if suite.shifted else ""
    ratio, low, high = _suite_ratios(verdict, suite)
    return {
        "benchmarks": str(suite.benchmarks),
        "geometric mean": change(ratio),
        "interval": interval(low, high),
        "": shift,
    }


def shifts(verdict: Verdict) -> list[str]:
    """Broad losses, which stand beside the verdict because no single benchmark shows them."""
    worse = (suite for suite in verdict.suites if suite.shifted and suite.ratio > 1)
    return [f"{suite.name} {change(_suite_ratios(verdict, suite)[0])}" for suite in worse]


def _suite_ratios(verdict: Verdict, suite: SuiteMean) -> tuple[float, float, float]:
    """The mean and its interval. They are stored so that above 1 is worse, but a suite of rates reads like its rows."""
    counted = [row for row in verdict.rows if row.identical or row.high is not None]
    members = [row for row in counted if suite.name == "all" or row.series.startswith(f"{suite.name}.")]
    is_all_rates = len(members) == suite.benchmarks and all(row.higher_is_better for row in members)
    if is_all_rates and min(suite.ratio, suite.low, suite.high) > 0:
        return 1 / suite.ratio, 1 / suite.high, 1 / suite.low
    return suite.ratio, suite.low, suite.high


def command(verdict: Verdict, row: Row) -> str:
    """What runs this one comparison again; empty if the samples did not come from the gate."""
    if not (words := verdict.context.command):
        return ""
    if row.benchmark == BUILD:
        return shlex.join(words)
    if row.series != row.benchmark and not {"--env", "--base-env", "--head-env"} & set(words):
        words = [*words, f"--env={printable(row.environment)}"]
    return shlex.join([*words, "--bench", exact_pattern(row.series)])


def accept_command(verdict: Verdict, row: Row) -> str:
    """What accepts this row, also where the verdict is not at hand; empty if it cannot be accepted."""
    limit, base = limit_of(row), verdict.commit_of("base")
    if row.blocks and row.is_broken and base and row.benchmark != BUILD:
        since = [] if row.broken_on_base else ["--base", base[:12]]
        return f"kernelwatch accept {shlex.join(['--broken', *since, '--name', row.benchmark, '--reason'])} ''"
    if not (row.blocks and limit and base):
        return ""
    words = ["--base", base[:12], "--name", row.series, "--up-to", percent(limit), "--reason"]
    # Without its commit, an entry for a merged change would also excuse the change that brings it.
    words = [str(verdict.commit_of("head"))[:12], *words] if verdict.is_merged else words
    return f"kernelwatch accept {shlex.join(words)} ''"


def how_to_accept(row: Row) -> str:
    text = "Run this with your reason between the quotes, and commit the file that it writes."
    if row.higher_is_better and (limit := limit_of(row)):
        text += f" It allows {limit_text(limit, higher_is_better=True)}."
    return text


def suspects(verdict: Verdict, most: int | None = None) -> dict[str, list[str]]:
    """The change's commits and files, if something is slower."""
    changes = verdict.context.changes
    if not changes or not any(row.verdict == "slower" or row.undecided for row in verdict.rows):
        return {}
    lists = {
        "Commits": shortened(changes.commits[:most], changes.commit_count),
        "Changed files": shortened(changes.files[:most], changes.file_count),
    }
    return {title: lines for title, lines in lists.items() if lines}


def shortened(shown: list[str], total: int) -> list[str]:
    return [*shown, f"and {total - len(shown)} more"] if total > len(shown) else shown


def skips(verdict: Verdict) -> list[str]:
    """A line for each benchmark and reason, however many choices of parameters it has."""
    names: dict[tuple[str, str], list[str]] = {}
    for name, reason in verdict.skipped.items():
        names.setdefault((benchmark_of(name) or name, reason), []).append(name)
    return [
        f"{members[0] if len(members) == 1 else f'{stem}, {len(members)} series'}: {reason}"
        for (stem, reason), members in names.items()
    ]


def setting(verdict: Verdict) -> dict[str, str]:
    """What was compared, and where."""
    context = verdict.context
    facts = {name: _side(side) for name, side in (("base", context.base), ("head", context.head)) if side}
    machine = context.machine
    if {"cpu", "num_cpu", "gpu"} <= machine.keys():
        host = f"{machine['cpu']}, {machine['num_cpu']} cores"
        facts["machine"] = host if machine["gpu"] == "none" else f"{machine['gpu']}, {host}"
    if context.seconds is not None:
        facts["took"] = f"{context.seconds:.0f} s"
    return facts


def _aside(row: Row) -> str:
    asides = {
        "proved identical": row.identical,
        "accepted": row.accepted,
        "known broken": row.known_broken,
        "undecided": row.undecided,
    }
    return next((aside for aside, holds in asides.items() if holds), "")


def _side(side: ComparedSide) -> str:
    """Such as `main 1a2b3c4d in host (python 3.12.3)`."""
    text = side.name
    if side.commit:
        short = side.commit[:8]
        text = short if side.name.startswith(short) else f"{side.name} {short}"
    if side.environment is not None:
        text += f" in {side.environment}"
    if side.versions:
        text += f" ({', '.join(f'{package} {version}' for package, version in side.versions.items())})"
    return text


def _detectable(share: float) -> str:
    return f"one of {percent(share)} could have been seen" if share < 10 else "the samples scatter too much to tell"
