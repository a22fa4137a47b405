"""What every report says of a verdict, as plain text."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from kernelwatch.analysis.excuse import limit_of, percent
from kernelwatch.report.text import change, interval, quantity
from kernelwatch.results.recording import SIDES
from kernelwatch.results.verdict import Row, Suite, Verdict


def outcome(verdict: Verdict) -> str:
    return "PASS" if verdict.passed else "FAIL"


def tally(verdict: Verdict) -> str:
    """Such as `2 slower, 40 unchanged (31 proved identical)`."""
    counts, identical = Counter(row.verdict for row in verdict.rows), sum(row.identical for row in verdict.rows)
    accepted = sum(bool(row.accepted) for row in verdict.rows)
    asides = {
        "unchanged": f" ({identical} proved identical)" if identical else "",
        "slower": f" ({accepted} accepted)" if accepted else "",
    }
    parts = ", ".join(f"{count} {name}{asides.get(name, '')}" for name, count in counts.items()) or "no benchmarks"
    if shard := verdict.context.get("shard"):
        parts += f", in shard {shard['index']}/{shard['count']}"
    return parts if verdict.compared or verdict.blocked else f"{parts}; nothing was compared"


def label(row: Row) -> str:
    return "accepted" if row.accepted else row.verdict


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
        said.append(f"a slowdown of {percent(row.slowdown)} is neither shown nor ruled out; {seen}")
    return said + ["higher is better"] * (row.higher_is_better and needs_attention(row))


def suite_cells(suite: Suite) -> dict[str, str]:
    shift = ("worse" if suite.ratio > 1 else "better") + " as a whole" if suite.shifted else ""
    return {
        "benchmarks": str(suite.benchmarks),
        "geometric mean": change(suite.ratio),
        "interval": interval(suite.low, suite.high),
        "": shift,
    }


def shifts(verdict: Verdict) -> list[str]:
    """Broad losses, which stand beside the verdict because no single benchmark shows them."""
    worse = (suite for suite in verdict.suites if suite.shifted and suite.ratio > 1)
    return [f"{suite.name} {change(suite.ratio)}" for suite in worse]


def command(verdict: Verdict, row: Row) -> str:
    """What runs this one comparison again; empty if the samples did not come from the gate."""
    if not (words := verdict.context.get("command")):
        return ""
    if row.benchmark.startswith("("):  # No benchmark, but the build.
        return shlex.join(words)
    # A dot for a quote or a control code keeps the pattern legible in a shell's own quotes.
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", row.benchmark)
    pattern = "".join(char if char.isprintable() and char != "'" else "." for char in escaped)
    return shlex.join([*words, "--bench", f"^{pattern}$"])


def accept_command(verdict: Verdict, row: Row) -> str:
    """What accepts this slowdown, also where the verdict is not at hand; empty if it cannot be accepted."""
    limit, base = limit_of(row), verdict.commit_of("base")
    if not (row.blocks and limit and base):
        return ""
    words = ["--base", base[:12], "--name", row.benchmark, "--up-to", percent(limit), "--reason"]
    # Without its commit, an entry for a merged change would also excuse the change that brings it.
    words = [str(verdict.commit_of("head"))[:12], *words] if verdict.context.get("merged") else words
    return f"kernelwatch accept {shlex.join(words)} ''"


def setting(verdict: Verdict) -> dict[str, str]:
    """What was compared, and where."""
    context = verdict.context
    facts = {side: _side(context[side]) for side in SIDES if side in context}
    if machine := context.get("machine"):
        facts["machine"] = f"{machine['cpu']}, {machine['num_cpu']} cores"
        if machine["gpu"] != "none":
            facts["machine"] = f"{machine['gpu']}, {facts['machine']}"
    if "seconds" in context:
        facts["took"] = f"{context['seconds']:.0f} s"
    return facts


def _side(side: Mapping[str, Any]) -> str:
    short = (side["commit"] or "")[:8]
    name = short if side["name"].startswith(short) and short else f"{side['name']} {short}".strip()
    versions = ", ".join(f"{package} {version}" for package, version in side.get("versions", {}).items())
    return name + (f" in {side['environment']}" if "environment" in side else "") + (versions and f" ({versions})")


def _detectable(share: float) -> str:
    return f"one of {percent(share)} could have been seen" if share < 10 else "the samples scatter too much to tell"
