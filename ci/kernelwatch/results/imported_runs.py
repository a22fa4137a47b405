"""What each imported file gave at one commit, and how a repeated run is told from a file that is imported again."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.cells import Samples, is_skipped, samples_of
from kernelwatch.series import Series

Place = tuple[str, str]
"""A series' benchmark, and its joined parameters."""
Status = Literal["failed", "skipped"]
Value = Samples | Status
Kind = Literal["document", "table", "long table"]
"""A tool writes a document whole. A table may grow, and a long table is often edited too."""


@dataclass(frozen=True)
class Origin:
    path: str = ""
    """As the user gave it."""
    kind: Kind = "document"
    file: str = ""
    """A hash of where it lies."""
    options: str = ""
    """A hash of the options that say how to read it."""


@dataclass(frozen=True)
class ImportedRun:
    file: str
    options: str
    content: str
    """A hash of its results as the file writes them, which no option changes."""
    values: Mapping[Place, Value]


def place_of(series: Series) -> Place:
    return series.benchmark, ", ".join(series.params)


def values_of(readings: Iterable[Reading]) -> dict[Place, Value]:
    groups: dict[Place, list[Value]] = {}
    for reading in readings:
        status: Status = "skipped" if is_skipped(reading) else "failed"
        groups.setdefault(place_of(reading.series), []).append(samples_of(reading) or status)
    return {place: pooled(own) for place, own in groups.items()}


def pooled(values: Sequence[Value]) -> Value:
    """A value outweighs a failure, and a failure a skip."""
    samples = tuple(sample for value in values for sample in _samples(value))
    return samples or ("failed" if "failed" in values else "skipped")


def is_earlier_import(old: ImportedRun, new: ImportedRun) -> bool:
    """Whether both are known by their file's name or by their content, and it is not just the name that is reused."""
    signs = old.file == new.file, old.content == new.content, bool(_shared(old, new))
    return sum(signs) >= 2


def recurring(stored: Sequence[ImportedRun], new: ImportedRun) -> int:
    """How many of its samples an earlier file of its name had too."""
    namesakes = (old for old in stored if old.file == new.file)
    return max((sum(_common(old, new, place) for place in _shared(old, new)) for old in namesakes), default=0)


def is_edited(kind: Kind, recurring_samples: int, runs: Iterable[ImportedRun]) -> bool:
    """Whether a file was edited, rather than written anew. Of a tool's many timings, some recur by chance."""
    if kind == "table":
        return 2 * recurring_samples > sum(len(_samples(value)) for run in runs for value in run.values.values())
    return kind == "long table" and recurring_samples > 0


def with_run(
    stored: Sequence[ImportedRun], new: ImportedRun, origin: Origin, commit: str, edited: bool, knows_machine: bool
) -> list[ImportedRun]:
    """A table that has grown takes the place of its earlier self. Raises where pooling might count a result twice."""
    if any(_is_held(new, old, origin.kind) for old in stored):
        return list(stored)
    others = [old for old in stored if origin.kind == "document" or not _has_grown(old, new)]
    has_grown = any(old.file == new.file for old in stored if old not in others)

    def refusal(cause: str) -> KernelwatchError:
        return KernelwatchError(f"cannot import {origin.path}: {cause}")

    remedy = "add --again to replace what it stored, or give it another name if it is a new run"
    for old in others:
        is_again = is_earlier_import(old, new)
        if is_again and old.content == new.content:
            raise refusal(f"it was read in another way before, at {commit:.12}; add --again to replace what it stored")
        if is_again and not has_grown and old.options != new.options:
            raise refusal(f"it was imported with other options before, at {commit:.12}; {remedy}")
        if is_again and not has_grown and edited:
            raise refusal(f"values at {commit:.12} were edited or deleted since it was imported; {remedy}")
        if not knows_machine and (series := _differing(old, new)):
            if is_again:
                raise refusal(
                    f"it had other values of {series} at {commit:.12} when it was last imported; add --again to "
                    "replace them, or import repeated runs with --machine NAME"
                )
            raise refusal(
                f"another file has other values of {series} at {commit:.12}, and neither names its machine; "
                "add --machine NAME, the same for repeated runs"
            )
    return [*others, new]


def _is_held(new: ImportedRun, old: ImportedRun, kind: Kind) -> bool:
    if kind == "document":
        return (old.content, old.values) == (new.content, new.values)
    # An older copy of a table adds nothing. But rows that the same file has lost are an edit.
    return _has_grown(new, old) and (old.file != new.file or _has_grown(old, new))


def _has_grown(small: ImportedRun, large: ImportedRun) -> bool:
    """Whether `large` holds all of `small`. Under another name it must also start with it, as values may coincide."""

    def holds(place: Place) -> bool:
        few, many = small.values[place], large.values[place]
        if isinstance(few, str):
            return pooled([few, many]) == many
        return _common(small, large, place) == len(few) if small.file == large.file else many[: len(few)] == few

    return small.values.keys() <= large.values.keys() and all(map(holds, small.values))


def _differing(old: ImportedRun, new: ImportedRun) -> str:
    """The name of a series of which they have different samples, if there is one."""
    for name, key in sorted(_shared(old, new)):
        one, other = _samples(old.values[name, key]), _samples(new.values[name, key])
        if one and other and one != other:
            return Series(name, (key,) if key else ()).name
    return ""


def _shared(one: ImportedRun, other: ImportedRun) -> set[Place]:
    return one.values.keys() & other.values.keys()


def _common(one: ImportedRun, other: ImportedRun, place: Place) -> int:
    return (Counter(_samples(one.values[place])) & Counter(_samples(other.values[place]))).total()


def _samples(value: Value) -> Samples:
    return () if isinstance(value, str) else value
