"""Which of base's series are the same as head's, where their names alone do not tell, and how both are timed."""

from dataclasses import replace

from kernelwatch.gate.listing import Listing
from kernelwatch.suite import Entry
from kernelwatch.worker.commands.naming import ORDINAL


def named_like(base: Listing, head: Listing) -> Listing:
    """With head's name for a series that has only gained or lost parameters, as when a class gains a field."""
    gone = {name: entry for name, entry in base.entries.items() if name not in head.entries}
    new = {name: entry for name, entry in head.entries.items() if name not in base.entries}
    fits = [(old, name) for old in gone for name in new if _extends(gone[old], new[name])]
    olds, names = ([pair[place] for pair in fits] for place in (0, 1))
    renamed = {old: name for old, name in fits if olds.count(old) == names.count(name) == 1}
    return replace(base, entries={renamed.get(name, name): entry for name, entry in base.entries.items()})


def still_made(base: Listing, head: Listing) -> Listing:
    """The calls that an edited script makes as before, or that it failed before it could make."""

    def is_kept(name: str, entry: Entry) -> bool:
        if name not in head.entries:
            return bool(head.import_errors)
        inputs = head.entries[name].inputs
        is_alike = all(inputs.get(variable, shape) == shape for variable, shape in entry.inputs.items())
        # The edit may have reordered calls that only their order tells apart.
        return is_alike and ORDINAL not in entry.series.param_names

    return replace(base, entries={name: entry for name, entry in base.entries.items() if is_kept(name, entry)})


def timed_like(listing: Listing, other: Listing) -> Listing:
    """If the host's time counts on one side, it must on both."""

    def timed(name: str, entry: Entry) -> Entry:
        theirs = other.entries[name].capabilities if name in other.entries else ()
        if "gpu" not in theirs or "device time" in theirs:
            return entry
        capabilities = tuple("host time" if one == "device time" else one for one in entry.capabilities)
        return replace(entry, capabilities=capabilities)

    return replace(listing, entries={name: timed(name, entry) for name, entry in listing.entries.items()})


def _extends(old: Entry, new: Entry) -> bool:
    """Whether one has the other's parameters, and more that agree with what is known of the other."""
    shorter, longer = sorted((old, new), key=lambda entry: len(entry.series.params))
    one, other = shorter.series, longer.series
    if (one.benchmark, one.unit) != (other.benchmark, other.unit) or ORDINAL in (*one.param_names, *other.param_names):
        return False
    few, many = (set(zip(series.param_names, series.params, strict=True)) for series in (one, other))
    return few < many and all(shorter.hints.get(name, value) == value for name, value in many - few)
