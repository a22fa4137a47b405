"""The differences between two fingerprints, each weighed by its likely effect on time.

Weights only put the differences in order. That of a figure, such as the number of loads, is the logarithm of its ratio
between the sides, times a factor for how closely time tends to follow that figure.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernelwatch.fingerprint import Attributes, Fingerprint, Launch

_MOST_NAMES = 3
_LONGEST_NAME = 100
_NAMESPACE = re.compile(r"(\w+|\(anonymous namespace\))::")

# No figure outweighs a change in what is launched.
_PERIOD, _KERNELS, _LIBRARY, _MOST_FOR_A_FIGURE, _ATTRIBUTE = 5.0, 4.0, 3.5, 3.0, 1.0
_NEW_KIND = 2.5
"""Of memory accesses of a kind that one side lacks, such as spills, or scalars in place of vectors."""
# The limits of one SM of a recent GPU, roughly.
_REGISTERS, _SHARED_BYTES, _THREADS, _PROGRAMS = 1 << 16, 228 << 10, 2048, 32


class Difference(NamedTuple):
    weight: float
    text: str


def period_differences(before: int | None, after: int | None) -> Iterator[Difference]:
    def words(period: int) -> str:
        return {0: "irregular", 1: "all alike"}.get(period, f"a cycle of {period}")

    if before is not None and after is not None and before != after:
        yield Difference(_PERIOD, f"calls {words(before)} → {words(after)}")


def launch_differences(before: int, after: int, gone: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Difference]:
    """From the number of launches on each side, and those that the other side lacks."""
    if before != after:
        yield Difference(_KERNELS, f"{before} kernel{'' if before == 1 else 's'} → {after}")
    was, now = ({one.kernel.name: None for one in side if one.kernel.kind == "library"} for side in (gone, new))
    if was.keys() != now.keys():
        # A library's loads and instructions are unknown, so totals that leave them out would mislead.
        yield Difference(_LIBRARY, _library_change(list(was), list(now)))
    else:
        yield from _figure_differences(gone, new)


def _library_change(gone: Sequence[str], new: Sequence[str]) -> str:
    # Namespaces would fill the room before a template's arguments tell which operation it is.
    was, now = (_some([_NAMESPACE.sub("", name) for name in names]) for names in (gone, new))
    if gone and new:
        return f"library kernels {was} → {now}" if was != now else f"library kernels {_some(gone)} → {_some(new)}"
    return f"library kernels added: {now}" if new else f"library kernels removed: {was}"


def attribute_differences(base: Fingerprint, head: Fingerprint) -> Iterator[Difference]:
    old, new = ([one.attributes for one in side.launches if one.attributes is not None] for side in (base, head))
    if len(old) != len(base.launches) or len(new) != len(head.launches):
        return
    # Where launches came or went, none can be paired, and only the values in use can be compared.
    groups = [([was], [now]) for was, now in zip(old, new, strict=True)] if len(old) == len(new) else [(old, new)]
    yield from dict.fromkeys(one for was, now in groups for one in _changed_attributes(was, now))


def context_differences(base: Fingerprint, head: Fingerprint) -> Iterator[Difference]:
    if base.context is not None and head.context is not None:
        yield from _changed_attributes([base.context], [head.context])


def _changed_attributes(old: Sequence[Attributes], new: Sequence[Attributes]) -> Iterator[Difference]:
    def values(side: Sequence[Attributes], title: str) -> str:
        return _some(sorted({value for one in side for name, value in one if name == title}), "default")

    for title in dict.fromkeys(title for attributes in (*old, *new) for title, _ in attributes):
        if values(old, title) != values(new, title):
            yield Difference(_ATTRIBUTE, f"{title} {values(old, title)} → {values(new, title)}")


def _figure_differences(gone: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Difference]:
    def both(total: Callable[[list[int]], int], figure: Callable[[Launch], int]) -> tuple[int, int]:
        return total(list(map(figure, gone)) or [0]), total(list(map(figure, new)) or [0])

    def lost_occupancy(fit: Callable[[Launch], int]) -> float:
        """A resource costs time only as far as it changes occupancy."""
        return min(_change(both(min, fit)), _change(both(min, _resident_warps)))

    loads, stores = both(sum, lambda one: len(one.kernel.loads)), both(sum, lambda one: len(one.kernel.stores))
    vector_loads = both(sum, lambda one: one.kernel.loads.count(128))
    vector_stores = both(sum, lambda one: one.kernel.stores.count(128))
    narrow_loads = both(sum, lambda one: _narrow(one.kernel.loads))
    narrow_stores = both(sum, lambda one: _narrow(one.kernel.stores))
    tma = both(sum, lambda one: (one.kernel.loads + one.kernel.stores).count(0))
    registers, shared = both(max, lambda one: one.kernel.registers), both(max, _shared)
    spilled, instructions = both(max, lambda one: one.kernel.spilled), both(sum, lambda one: one.kernel.instructions)
    programs, threads = both(sum, lambda one: math.prod(one.grid or [0])), both(max, _threads)
    # More programs that each do the same are more work. Otherwise the same work is only cut up in another way.
    same_tile = loads[0] == loads[1] and stores[0] == stores[1] and threads[0] == threads[1]
    figures = {
        "spilled bytes": (spilled, _NEW_KIND if 0 in spilled else _change(spilled)),
        "TMA copies": (tma, _NEW_KIND if 0 in tma else 0.2 * _change(tma)),
        "128-bit loads": (vector_loads, _NEW_KIND * _change_of_share(narrow_loads, loads)),
        "global loads": (loads, _change(loads)),
        "128-bit stores": (vector_stores, 0.5 * _NEW_KIND * _change_of_share(narrow_stores, stores)),
        "global stores": (stores, 0.5 * _change(stores)),
        "programs": (programs, (4 if same_tile else 0.7) * _change(programs)),
        "threads per program": (threads, 0.5 * _change(threads)),
        "instructions": (instructions, 0.4 * _change(instructions)),
        "registers": (registers, 0.05 * _change(registers) + lost_occupancy(_fit_registers)),
        "shared bytes": (shared, 0.02 * _change(shared) + lost_occupancy(_fit_shared)),
    }
    # Where kernels came or went, the totals mostly follow from that.
    scale = 1.0 if len(gone) == len(new) else 0.25
    for title, ((was, now), weight) in figures.items():
        if was != now:
            yield Difference(scale * _bounded(weight), f"{title} {was} → {now}")


def _change(pair: tuple[int, int]) -> float:
    return abs(math.log(max(pair[1], 0.5) / max(pair[0], 0.5)))


def _change_of_share(part: tuple[int, int], whole: tuple[int, int]) -> float:
    return abs(part[1] / whole[1] - part[0] / whole[0]) if all(whole) else 0.0


def _bounded(weight: float) -> float:
    """Keeps the order of large weights."""
    return _MOST_FOR_A_FIGURE * math.tanh(weight / _MOST_FOR_A_FIGURE)


def _narrow(widths: Sequence[int]) -> int:
    return sum(0 < width < 128 for width in widths)


def _threads(launch: Launch) -> int:
    return math.prod(launch.block or [0])


def _shared(launch: Launch) -> int:
    return launch.shared + launch.kernel.shared


def _fit_registers(launch: Launch) -> int:
    return min(_PROGRAMS, _REGISTERS // max(1, launch.kernel.registers * _threads(launch)))


def _fit_shared(launch: Launch) -> int:
    return min(_PROGRAMS, _SHARED_BYTES // max(1, _shared(launch)))


def _resident_warps(launch: Launch) -> int:
    programs = min(_fit_registers(launch), _fit_shared(launch), _THREADS // max(1, _threads(launch)))
    return programs * _threads(launch) // 32


def _some(names: Sequence[str], none: str = "none") -> str:
    shown = [name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "…" for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        shown.append(f"{len(names) - _MOST_NAMES} more")
    return " + ".join(shown) or none
