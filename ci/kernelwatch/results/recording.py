"""Everything that a gate run observed, from which its verdict can be drawn again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from kernelwatch.fingerprint import Fingerprint
from kernelwatch.results.context import Context
from kernelwatch.settings import MEMORY_GROWTH, SLOWDOWN
from kernelwatch.suite import Counters, Profile, Sampling

if TYPE_CHECKING:
    import pandas as pd

SIDES = ("base", "head")
COLUMNS = ["benchmark", "replicate", "side", "round", "value"]

Status = Literal["ok", "skipped", "absent", "wrong", "failed"]
Symptom = Literal["", "nan", "value", "timeout", "crash", "memory", "origin"]
"""The kind of a skip or failure; empty for an ordinary skip or an exception. `value` is a result that is no finite
number, and `origin` an import of the project from outside the revision under test."""


@dataclass(frozen=True)
class Observation:
    """What happened to one series on one side."""

    status: Status
    message: str = ""
    trace: str = ""
    """What the process printed as it failed."""
    details: Sampling = field(default_factory=Sampling)
    fingerprint: Fingerprint | None = None
    symptom: Symptom = ""
    profile: Profile | None = None
    counters: Counters | None = None

    @property
    def broken(self) -> bool:
        return self.status in ("wrong", "failed")


@dataclass
class Record:
    """All that is known of one series besides its samples."""

    sides: dict[str, Observation] = field(default_factory=dict)
    """`base` and `head`. Empty for a saved table of samples."""
    unit: str = "seconds"
    slowdown: float = SLOWDOWN
    higher_is_better: bool = False
    identical: bool = False
    """Whether the timing was skipped, as the two sides were proved to do the same."""
    glimpse: dict[str, float] = field(default_factory=dict)
    """Each side's time in the one replicate that checks such a proof."""
    memory_growth: float = MEMORY_GROWTH
    params: dict[str, str] = field(default_factory=dict)
    """Each value's repr, by the parameter's name."""
    floor: float | None = None
    """The shortest time that the roofline allows, in seconds."""
    notes: list[str] = field(default_factory=list)
    environment: str = ""
    is_new: bool = False
    """Whether base's suite lacks it."""
    former: "Record | None" = None
    """If the change edits or deletes the benchmark: the record of base's version of it, run on both sides."""
    counters_note: str = ""
    """If it looked slower on a GPU, and its sides have no hardware counters: why, and how to get them."""

    def note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))


@dataclass(frozen=True)
class Recording:
    samples: "pd.DataFrame"
    records: dict[str, Record] = field(default_factory=dict)
    context: Context = field(default_factory=Context)

    def comparisons(self) -> dict[str, Record]:
        """Every record, `former` ones too, by the name that its samples have."""
        return self.records | {former_key(name): one.former for name, one in self.records.items() if one.former}

    def edit_texts(self, edit: Callable[[str], str]) -> None:
        """Those of its records that may quote a build or a benchmark."""
        for record in self.comparisons().values():
            record.notes, record.counters_note = list(map(edit, record.notes)), edit(record.counters_note)
            for side, seen in record.sides.items():
                record.sides[side] = replace(seen, message=edit(seen.message), trace=edit(seen.trace))


def former_key(name: str) -> str:
    return f"{name} (base's suite)"
