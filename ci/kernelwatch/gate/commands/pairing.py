"""Which of base's series are the same as head's, where their names alone do not tell, and how both are timed."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernelwatch.gate.listing import Listing
from kernelwatch.harnesses.names import is_numbered
from kernelwatch.suite import Entry

_WORD = re.compile(r"\w+")


def unpaired_words(base: Listing, head: Listing) -> set[str]:
    """In the names that only one side has."""
    return {word for name in base.entries.keys() ^ head.entries.keys() for word in _WORD.findall(name)}


def named_like(base: Listing, head: Listing, renames: Mapping[str, str]) -> Listing:
    """With head's name for a series whose functions are renamed, or that has only gained or lost parameters."""
    gone = {name: entry for name, entry in base.entries.items() if name not in head.entries}
    new = {name: entry for name, entry in head.entries.items() if name not in base.entries}
    translated = {old: _WORD.sub(lambda word: renames.get(word[0], word[0]), old) for old in gone}
    fits = [(old, name) for old in gone for name in new if translated[old] == name or _extends(gone[old], new[name])]
    olds, names = ([pair[place] for pair in fits] for place in (0, 1))
    renamed = {old: name for old, name in fits if olds.count(old) == names.count(name) == 1}
    return replace(base, entries={renamed.get(name, name): entry for name, entry in base.entries.items()})


def still_made(base: Listing, head: Listing) -> Listing:
    """The calls that an edited script makes as before, or that it failed before it could make."""
    reasons = {name: _difference(one, head.entries[name]) for name, one in base.entries.items() if name in head.entries}
    kept = {
        name: entry
        for name, entry in base.entries.items()
        if (not reasons[name] if name in reasons else head.import_errors)
    }
    return replace(base, entries=kept, reasons=base.reasons | {name: one for name, one in reasons.items() if one})


def _difference(old: Entry, new: Entry) -> str:
    """Why two calls of one name may not be the same. Empty if nothing says so."""
    if is_numbered(old.series):
        return "only the order tells it from other calls, and the edit may have changed that"
    # Beside tensors, a number is more often a kernel's tuning, which is under test.
    before, after = (old.inputs, new.inputs) if old.inputs or new.inputs else (old.sizes, new.sizes)
    changed = (name for name, value in before.items() if after.get(name, value) != value)
    return next((f"the edit changes {name} from {before[name]} to {after[name]}" for name in changed), "")


def timed_like(listing: Listing, other: Listing) -> Listing:
    """If the host's time counts on one side, it must on both. A part of a series is kept only if both have it."""

    def timed(name: str, entry: Entry) -> Entry:
        theirs = other.entries[name].capabilities if name in other.entries else ()
        if "gpu" not in theirs or "device time" in theirs:
            return entry
        return replace(entry, capabilities=tuple(one for one in entry.capabilities if one != "device time"))

    kept = (
        (name, one) for name, one in listing.entries.items() if "part" not in one.capabilities or name in other.entries
    )
    return replace(listing, entries={name: timed(name, entry) for name, entry in kept})


def _extends(old: Entry, new: Entry) -> bool:
    """Whether one has the other's parameters, and more that agree with what is known of the other."""
    shorter, longer = sorted((old, new), key=lambda entry: len(entry.series.params))
    one, other = shorter.series, longer.series
    if (one.benchmark, one.unit) != (other.benchmark, other.unit) or is_numbered(one) or is_numbered(other):
        return False
    few, many = (set(zip(series.param_names, series.params, strict=True)) for series in (one, other))
    return few < many and all(shorter.hints.get(name, value) == value for name, value in many - few)
