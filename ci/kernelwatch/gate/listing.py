"""The series that one side found in the suite."""

import re
from dataclasses import dataclass, field, replace

from kernelwatch.gate.source import lies_in
from kernelwatch.results.recording import Observation
from kernelwatch.suite import Contents, Entry

_FIELDS = re.compile(r"(?<=\w)\(\w+=.*\)")


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry] = field(default_factory=dict)
    import_errors: dict[str, Observation] = field(default_factory=dict)
    """By module. The suite's own package has the empty name."""
    versions: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a series is not listed, by its name. The empty name stands for any other."""

    @classmethod
    def of(cls, contents: Contents) -> "Listing":
        entries = {entry.series.name: entry for entry in contents.entries}
        errors = {module: Observation("failed", *failure) for module, failure in contents.import_errors.items()}
        return cls(entries, errors, contents.versions)

    def named_like(self, other: "Listing") -> "Listing":
        """Take the other's name for a series whose parameters differ only in the fields of an object.

        A class that gains a field prints as `Config(a=1, b=2)` for `Config(a=1)`, and is still the same parameter.
        """
        theirs = {_identity(entry): name for name, entry in other.entries.items() if name not in self.entries}
        entries = {
            name if name in other.entries else theirs.get(_identity(entry), name): entry
            for name, entry in self.entries.items()
        }
        return replace(self, entries=entries)

    def absence(self, name: str) -> Observation | None:
        """Why a series or a module is not listed. None for a series that is."""
        if name in self.entries:
            return None
        errors = (error for module, error in self.import_errors.items() if not module or lies_in(name, module))
        return next(errors, Observation("absent", self.reasons.get(name) or self.reasons.get("", "not in the suite")))


def _identity(entry: Entry) -> tuple[str, str, int]:
    return entry.series.benchmark, _FIELDS.sub("", ", ".join(entry.series.params)), entry.combination
