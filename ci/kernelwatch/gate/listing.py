"""What a side found in the suite."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernelwatch.gate.source import lies_in
from kernelwatch.results.recording import Observation

_FIELDS = re.compile(r"(?<=\w)\(\w+=.*\)(?=.*\)$)")


@dataclass(frozen=True)
class Entry:
    module: str = ""
    kernel: bool = False
    """Whether it is declared with `kernelwatch.measure.benchmark`."""
    has_setup: bool = False
    """Or a teardown."""
    choice: int = 0
    """The place of its parameters among the benchmark's combinations."""
    unit: str = "seconds"
    higher_is_better: bool | None = None
    """Its attribute, if it has one."""
    timeout: float | None = None
    cache: str | None = None
    """Equal for the benchmarks that share a `setup_cache`."""
    cache_timeout: float | None = None


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry] = field(default_factory=dict)
    import_errors: dict[str, Observation] = field(default_factory=dict)
    """By module; the suite's own package is the empty name."""
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Listing":
        entries = {name: Entry(**entry) for name, entry in document["entries"].items()}
        errors = {module: Observation("failed", *error) for module, error in document["import_errors"].items()}
        return cls(entries, errors, document["versions"])

    def named_like(self, other: "Listing") -> "Listing":
        """With the other's names for parameters that are objects of the same class, in the same place.

        A class that gains a field has another repr, and is still the same parameter.
        """

        def place(name: str, entry: Entry) -> tuple[str, int]:
            stem, _, values = name.partition("(")
            return f"{stem}({_FIELDS.sub('', values)}", entry.choice

        theirs = {place(name, entry): name for name, entry in other.entries.items() if name not in self.entries}
        names = {
            name: theirs.get(place(name, one), name) for name, one in self.entries.items() if name not in other.entries
        }
        return replace(self, entries={names.get(name, name): entry for name, entry in self.entries.items()})

    def absence(self, name: str) -> Observation | None:
        """Why a benchmark or a module is not listed; None for a benchmark that is."""
        if name in self.entries:
            return None
        errors = (seen for module, seen in self.import_errors.items() if not module or lies_in(name, module))
        return next(errors, Observation("absent", "not in the suite"))
