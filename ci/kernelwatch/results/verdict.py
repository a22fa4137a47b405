"""`verdict.json`: the gate's decision, with all that its reports show."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.context import Context, Count
from kernelwatch.results.stored import Format
from kernelwatch.series import is_memory
from kernelwatch.settings import SLOWDOWN

WORST_FIRST = ("wrong", "failed", "slower", "inconclusive", "removed", "added", "faster", "unchanged")
BUILD = "(build)"
"""The name of the only row when head does not build."""
SETUP = "(setup)"
"""The name of the row for a change that replaces its runner's container, Python or CUDA."""
_FAILING = ("wrong", "failed", "slower")
_ABSURD = 1e300


@dataclass(frozen=True)
class CounterChange:
    """A hardware counter of one call, on both sides."""

    title: str
    unit: str
    base: float
    head: float


@dataclass(frozen=True)
class Row:
    """docs/reference/formats.md describes the fields."""

    benchmark: str
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base: float | None = None
    head: float | None = None
    replicates: Count = 0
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
    params: dict[str, str] = field(default_factory=dict)
    bytes: int = 0
    flops: int = 0
    unchecked: str = ""
    counters: list[CounterChange] = field(default_factory=list)
    counters_note: str = ""

    @property
    def series(self) -> str:
        """The name that settings, `--bench` and the history know it by."""
        return series_name(self.benchmark, self.environment)

    @property
    def is_memory(self) -> bool:
        """Whether its values are a call's peak GPU memory, for which `slower` means larger."""
        return is_memory(self.series)

    @property
    def is_broken(self) -> bool:
        return self.verdict in ("wrong", "failed")

    @property
    def cost(self) -> float:
        """The ratio, or its inverse if higher is better, so that above 1 is worse."""
        return (self.ratio or 1) ** (-1 if self.higher_is_better else 1)


@dataclass(frozen=True)
class SuiteMean:
    """The geometric mean of a suite's costs: above 1 is worse."""

    name: str
    benchmarks: Count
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
    suites: list[SuiteMean] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    context: Context = field(default_factory=Context)
    skipped: dict[str, str] = field(default_factory=dict)
    """What neither side measured, with the reason."""
    is_merged: bool = False
    """Whether head is on the main branch already. It is not stored."""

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
        return self.context.commit_of(side)


def in_environment(name: str, environment: str) -> str:
    """A row's name in a run of several environments."""
    return f"{name} [{environment}]"


def series_name(row: str, environment: str) -> str:
    return row.removesuffix(in_environment("", environment))


def worst_first(row: Row) -> tuple[bool, int, bool, float, str]:
    cost = row.cost if row.verdict == "faster" else -row.cost
    return not row.blocks, WORST_FIRST.index(row.verdict), row.identical, cost, row.benchmark


@dataclass(frozen=True, kw_only=True)
class _VerdictFile:
    outcome: Literal["pass", "fail"]
    compared: Count
    context: Context = field(default_factory=Context)
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    suites: list[SuiteMean] = field(default_factory=list)
    benchmarks: list[Row]


def _fill_in(document: Any) -> None:
    """Other programs may write only `version`, `outcome`, and each row's `benchmark` and `verdict`."""
    rows = document.get("benchmarks", [])
    for row in rows:
        row.setdefault("blocks", row.get("verdict") in _FAILING)
    context = {key: value for key, value in document.get("context", {}).items() if value is not None}
    sides = {side: {"name": "", "commit": None} | context[side] for side in ("base", "head") if side in context}
    document["context"] = context | sides
    document.setdefault("compared", sum(row.get("verdict") not in ("added", "removed") for row in rows))


_FORMAT = Format("a verdict", 1, _VerdictFile, _fill_in)


def write_verdict(verdict: Verdict, path: Path) -> None:
    stored = _VerdictFile(
        outcome="pass" if verdict.passed else "fail",
        compared=verdict.compared,
        context=verdict.context,
        notes=verdict.notes,
        skipped=verdict.skipped,
        suites=verdict.suites,
        benchmarks=verdict.rows,
    )
    _FORMAT.write(path, stored)


def read_verdict(path: Path) -> Verdict:
    stored = _FORMAT.read(path)
    verdict = Verdict(stored.benchmarks, stored.compared, stored.suites, stored.notes, stored.context, stored.skipped)
    for row in verdict.rows:
        if problem := _contradiction(row):
            raise KernelwatchError(f"{path} is not a verdict: the row {row.benchmark!r:.80} {problem}")
    if verdict.passed != (stored.outcome == "pass"):
        raise KernelwatchError(f"{path} is not a verdict: its outcome {stored.outcome!r} does not follow from its rows")
    return verdict


def _contradiction(row: Row) -> str | None:
    if row.verdict not in WORST_FIRST:
        return f"has the unknown verdict {row.verdict!r:.40}"
    if (row.verdict == "slower" and not row.blocks) != bool(row.accepted):
        return "must be accepted if, and only if, it is slower and passes"
    if row.undecided and not (row.blocks and row.verdict == "inconclusive"):
        return "can be undecided only if it is inconclusive and does not pass"
    if not 0 < row.slowdown < _ABSURD or (row.ratio and not 1 / _ABSURD < abs(row.ratio) < _ABSURD):
        return "has a ratio or a slowdown out of range"
    return None
