"""What the user says of the files to import, and what a file says of itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.imported_runs import Kind
from kernelwatch.series import Series


@dataclass(frozen=True)
class Options:
    """Empty where the user gave none."""

    commit: str = ""
    date: str = ""
    machine: str = ""
    env: str = ""
    name: str = ""
    """Leads the names of the benchmarks."""
    unit: str = ""
    higher_is_better: bool | None = None
    allow_dirty: bool = False
    is_perf_report: bool = False
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By role, the titles of a table's columns."""
    params: Sequence[str] = ()
    ignored: Sequence[str] = ()


@dataclass(frozen=True)
class Found:
    """One run in a file. Its text is as the file has it, and empty where the file is silent."""

    readings: Sequence[Reading]
    commit: str = ""
    is_dirty: bool = False
    date: str = ""
    machine: Mapping[str, str] = field(default_factory=dict)
    """asv's machine fields."""
    env: str = ""
    program: str = ""
    """The executable that wrote it."""
    versions: Mapping[str, str] = field(default_factory=dict)
    workloads: Mapping[Series, str] = field(default_factory=dict)
    """Like `versions`, only in an exported table."""
    numbered: Collection[str] = ()
    """The ids of the tests that are named by their place in their file."""
    is_export: bool = False
    content: str = ""
    """A hash of its results as they are written, before any unit is applied."""
    units: Sequence[str] = ()
    """All those of its long table, as they are written."""
    kind: Kind = "document"
