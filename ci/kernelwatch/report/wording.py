"""What every report says of a verdict, as plain text."""

from collections import Counter

from kernelwatch.analysis.excuse import percent
from kernelwatch.report.text import change, clipped, interval, quantity
from kernelwatch.results.context import ComparedSide
from kernelwatch.results.verdict import CounterChange, Row, SuiteMean, Verdict
from kernelwatch.series import benchmark_of, is_memory, timed_name

_OF_MEMORY = {"slower": "more memory", "faster": "less memory"}


def outcome(verdict: Verdict) -> str:
    return "PASS" if verdict.passed else "UNDECIDED" if verdict.undecided else "FAIL"


def tally(verdict: Verdict) -> str:
    """Such as `2 slower, 40 unchanged (31 proved identical)`."""
    parts = []
    rows = [row for row in listed_rows(verdict) if needs_attention(row) or not row.is_memory]
    for word, count in Counter(map(_word, rows)).items():
        name = after_count(word)
        asides = Counter(filter(None, (_aside(row) for row in rows if _word(row) == word)))
        told = ", ".join(f"{number} {aside}" for aside, number in asides.items())
        parts.append(f"{count} {name} ({told})" if told else f"{count} {name}")
    if verdict.skipped:
        parts.append(f"{len(verdict.skipped)} skipped")
    text = ", ".join(parts) or "no benchmarks"
    if shard := verdict.context.shard:
        text += f", in shard {shard.index}/{shard.count}"
    return text if verdict.compared or verdict.failed else f"{text}; nothing was compared"


def label(row: Row) -> str:
    return _word(row) if row.identical else _aside(row) or _word(row)


def direction_word(direction: str, name: str) -> str:
    """What `slower` or `faster` means for the series of this name."""
    return _OF_MEMORY.get(direction, direction) if is_memory(name) else direction


def after_count(word: str) -> str:
    """As in `2 slower`, but `2 with more memory`."""
    return f"with {word}" if word in _OF_MEMORY.values() else word


def cells(row: Row) -> dict[str, str]:
    return {
        "base": quantity(row.base, row.unit),
        "head": quantity(row.head, row.unit),
        "change": "identical" if row.identical else change(row.ratio),
        "interval": "" if row.is_memory else interval(row.low, row.high),
        "replicates": str(row.replicates or ""),
        "roofline": "" if row.roofline is None else f"{row.roofline:.0%}",
    }


def needs_attention(row: Row) -> bool:
    return row.verdict != "unchanged"


def memory_rows(verdict: Verdict) -> dict[str, Row]:
    """By the name of the row that times the same call."""
    return {
        timed_name(row.series) + row.benchmark.removeprefix(row.series): row for row in verdict.rows if row.is_memory
    }


def listed_rows(verdict: Verdict) -> list[Row]:
    """All but the memory rows that add nothing to their call's own row, beside which they are a column."""
    timed = {row.benchmark: row for row in verdict.rows}
    beside = set()
    for name, row in memory_rows(verdict).items():
        if name in timed and row.verdict not in _OF_MEMORY:
            is_alike = (row.verdict, row.blocks) == (timed[name].verdict, timed[name].blocks)
            if is_alike or not needs_attention(row):
                beside.add(id(row))
    return [row for row in verdict.rows if id(row) not in beside]


def waivers(verdict: Verdict) -> list[str]:
    """A line for each benchmark whose results were not checked, with the reason."""
    reasons = ((benchmark_of(timed_name(row.series)), row.unchecked) for row in verdict.rows if row.unchecked)
    by_reason: dict[str, list[str]] = {}
    for benchmark, reason in dict.fromkeys(reasons):
        by_reason.setdefault(reason, []).append(benchmark)
    is_general = len(by_reason) == 1 and all(row.unchecked or not row.replicates for row in verdict.rows)
    if is_general and len(names := next(iter(by_reason.values()))) > 1:
        return [f"all {len(names)} benchmarks: {next(iter(by_reason))}"]
    return [f"{benchmark}: {reason}" for reason, names in by_reason.items() for benchmark in names]


def counter_cells(counter: CounterChange) -> dict[str, str]:
    """A share moves by points, as a ratio of two shares would mislead."""
    if counter.unit == "%":
        moved = f"{counter.head - counter.base:+.1f} points"
    else:
        moved = change(counter.head / counter.base) if counter.base > 0 else "from zero" if counter.head else ""
    base, head = (_counter_value(value, counter.unit) for value in (counter.base, counter.head))
    return {"base": base, "head": head, "change": moved}


def _counter_value(value: float, unit: str) -> str:
    """Instructions come by the million."""
    for size, word in (1e9, "billion"), (1e6, "million"):
        if value >= size and unit not in ("bytes", "%"):
            return quantity(value / size, f"{word} {unit}")
    return quantity(value, unit)


def counters_notes(verdict: Verdict) -> list[str]:
    """Why rows have no counters. Each sentence comes once, and names its rows if others fared differently."""
    names: dict[str, list[str]] = {}
    for row in verdict.rows:
        if row.counters or row.counters_note:
            names.setdefault(row.counters_note, []).append(clipped(row.benchmark, 120))
    if len(names) == 1:
        return list(filter(None, names))
    return [f"For {' '.join(shortened(own[:1], len(own)))}: {note}" for note, own in names.items() if note]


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
    counted = [row for row in verdict.rows if (row.identical or row.high is not None) and not row.is_memory]
    members = [row for row in counted if suite.name == "all" or row.series.startswith(f"{suite.name}.")]
    is_all_rates = len(members) == suite.benchmarks and all(row.higher_is_better for row in members)
    if is_all_rates and min(suite.ratio, suite.low, suite.high) > 0:
        return 1 / suite.ratio, 1 / suite.high, 1 / suite.low
    return suite.ratio, suite.low, suite.high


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


def _word(row: Row) -> str:
    return direction_word(row.verdict, row.series)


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
