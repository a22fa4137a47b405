"""`verdict.json`: the gate's decision, with all that its reports show."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.results.atomic import write_json
from kernelwatch.results.documents import listed, reading, typed
from kernelwatch.settings import SLOWDOWN

VERSION = 1
WORST_FIRST = ("wrong", "failed", "slower", "inconclusive", "removed", "added", "faster", "unchanged")
BUILD = "(build)"
"""The name of the only row when head does not build."""
_FAILING = ("wrong", "failed", "slower")
_ABSURD = 1e300


@dataclass(frozen=True)
class Row:
    """docs/formats.md describes the fields."""

    benchmark: str
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base: float | None = None
    head: float | None = None
    replicates: int = 0
    blocks: bool = False
    note: str = ""
    unit: str = "seconds"
    higher_is_better: bool = False
    slowdown: float = SLOWDOWN
    detectable: float | None = None
    identical: bool = False
    roofline: float | None = None
    cause: str = ""
    diff: str = ""
    trace: str = ""
    accepted: str = ""
    undecided: bool = False
    known_broken: str = ""
    broken_on_base: bool = False
    environment: str = ""

    @property
    def series(self) -> str:
        """The name that settings, `--bench` and the history know it by."""
        return series_name(self.benchmark, self.environment)

    @property
    def is_broken(self) -> bool:
        return self.verdict in ("wrong", "failed")

    @property
    def cost(self) -> float:
        """The ratio, turned so that above 1 is worse."""
        return (self.ratio or 1) ** (-1 if self.higher_is_better else 1)


@dataclass(frozen=True)
class Suite:
    """The geometric mean of a suite's ratios, each turned so that above 1 is worse."""

    name: str
    benchmarks: int
    ratio: float
    low: float
    high: float
    shifted: bool
    """Whether the suite as a whole is clearly better or worse."""


@dataclass(frozen=True)
class Verdict:
    rows: list[Row]
    compared: int
    """How many benchmarks were timed enough to judge, or proved identical."""
    suites: list[Suite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """What neither side measured, with the reason."""

    @property
    def failed(self) -> bool:
        """Whether head was shown to be slower, wrong or broken."""
        return any(row.blocks and not row.undecided for row in self.rows)

    @property
    def undecided(self) -> bool:
        return not self.failed and any(row.undecided for row in self.rows)

    @property
    def passed(self) -> bool:
        """A run that compared nothing has shown nothing, so it does not pass."""
        return not any(row.blocks for row in self.rows) and self.compared > 0

    def commit_of(self, side: str) -> str | None:
        return compared_commit(self.context, side)


def in_environment(name: str, environment: str) -> str:
    """A row's name in a run of several environments."""
    return f"{name} [{environment}]"


def series_name(row: str, environment: str) -> str:
    return row.removesuffix(in_environment("", environment))


def worst_first(row: Row) -> tuple[bool, int, bool, float, str]:
    cost = row.cost if row.verdict == "faster" else -row.cost
    return not row.blocks, WORST_FIRST.index(row.verdict), row.identical, cost, row.benchmark


def compared_commit(context: Mapping[str, Any], side: str) -> str | None:
    """None for the working tree, and for samples that did not come from the gate."""
    described = context.get(side)
    commit = described.get("commit") if isinstance(described, dict) else None
    return commit if isinstance(commit, str) else None


def write_verdict(verdict: Verdict, path: Path) -> None:
    document = {
        "version": VERSION,
        "outcome": "pass" if verdict.passed else "fail",
        "compared": verdict.compared,
        "context": verdict.context,
        "notes": verdict.notes,
        "skipped": verdict.skipped,
        "suites": [asdict(suite) for suite in verdict.suites],
        "benchmarks": [asdict(row) for row in verdict.rows],
    }
    write_json(path, document)


def read_verdict(path: Path) -> Verdict:
    """Only `version`, `outcome` and each row's `benchmark` and `verdict` are needed."""
    with reading(path, "a verdict", VERSION) as document:
        entries, claimed = listed(document["benchmarks"]), document["outcome"]
        rows = typed(Row, [{"blocks": entry.get("verdict") in _FAILING} | entry for entry in entries])
        for row in rows:
            _check(row)
        compared = int(document.get("compared", sum(row.verdict not in ("added", "removed") for row in rows)))
        suites, notes = typed(Suite, document.get("suites", [])), list(map(str, listed(document.get("notes", []))))
        skipped = {str(name): str(reason) for name, reason in document.get("skipped", {}).items()}
        verdict = Verdict(rows, compared, suites, notes, dict(document.get("context", {})), skipped)
        if claimed != ("pass" if verdict.passed else "fail"):
            raise ValueError(f"its outcome {claimed!r:.40} does not follow from its rows")
        return verdict


def _check(row: Row) -> None:
    if row.verdict not in WORST_FIRST:
        raise ValueError(f"verdict cannot be {row.verdict!r:.40}")
    if (row.verdict == "slower" and not row.blocks) != bool(row.accepted):
        raise ValueError(f"{row.benchmark!r:.80} must be accepted if, and only if, it is slower and passes")
    if row.undecided and not (row.blocks and row.verdict == "inconclusive"):
        raise ValueError(f"{row.benchmark!r:.80} can be undecided only if it is inconclusive and does not pass")
    if not (0 < row.slowdown < _ABSURD and (not row.ratio or 1 / _ABSURD < abs(row.ratio) < _ABSURD)):
        raise ValueError(f"the ratio or the slowdown of {row.benchmark!r:.80} is out of range")
