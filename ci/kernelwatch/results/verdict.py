"""`verdict.json`: the gate's decision, with all that its reports show."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.atomic import write_json
from kernelwatch.results.fields import from_fields
from kernelwatch.settings import SLOWDOWN

VERSION = 1
WORST_FIRST = ("wrong", "failed", "slower", "inconclusive", "removed", "added", "faster", "unchanged")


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

    @property
    def blocked(self) -> bool:
        return any(row.blocks for row in self.rows)

    @property
    def passed(self) -> bool:
        """A run that compared nothing has shown nothing, so it does not pass."""
        return not self.blocked and self.compared > 0

    def commit_of(self, side: str) -> str | None:
        return compared_commit(self.context, side)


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
        "suites": [asdict(suite) for suite in verdict.suites],
        "benchmarks": [asdict(row) for row in verdict.rows],
    }
    write_json(path, document)


def read_verdict(path: Path) -> Verdict:
    try:
        document = json.loads(path.read_bytes(), parse_constant=_refuse)
        if document["version"] > VERSION:
            raise KernelwatchError(f"{path} has format version {document['version']}; upgrade kernelwatch to read it")
        rows, suites = _typed(Row, document["benchmarks"]), _typed(Suite, document["suites"])
        notes = list(map(str, document["notes"]))
        return Verdict(rows, int(document["compared"]), suites, notes, dict(document["context"]))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise KernelwatchError(f"{path} is not a verdict: {one_line(error)}") from error


_Entry = TypeVar("_Entry", Row, Suite)


def _typed(kind: type[_Entry], entries: list[dict[str, Any]]) -> list[_Entry]:
    types, read = get_type_hints(kind), [from_fields(kind, entry) for entry in entries]
    for name, value in (item for one in read for item in vars(one).items()):
        # JSON does not tell 1 from 1.0.
        if not isinstance(value, types[name]) and not (type(value) is int and isinstance(0.0, types[name])):
            raise TypeError(f"{name} cannot be {value!r:.40}")
    return read


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")
