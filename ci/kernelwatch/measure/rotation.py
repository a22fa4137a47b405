"""Rotating buffers: copies of the inputs that calls take in turn, so that no call finds its data in the L2 cache."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kernelwatch.measure.case import Function
from kernelwatch.measure.inputs import Shift, stay
from kernelwatch.measure.tensors import Arguments, RandomPlacement, address, tensors_in, whole_storage

_CACHES_TO_OUTGROW = 4
_MOST_SETS = 32
_MOST_HELD_BYTES = 1 << 30
_SETS_IN_CACHE = 4
_MOST_CALLS = 200
_SAMPLE_SECONDS, _SHORTEST_SECONDS = 1e-3, 2e-4
# Nominal rates that only size a sample. Measured ones would give the two sides of a pair different samples.
_BYTES_PER_SECOND, _FLOPS_PER_SECOND, _LAUNCH_SECONDS = 3e12, 8e14, 2e-6


@dataclass(frozen=True)
class Plan:
    sets: int
    """Copies of the inputs."""
    calls: int
    """In one sample."""
    cached: bool
    """Whether the inputs are too small for any affordable number of copies to outgrow the cache."""


def plan_rotation(moved: int, flops: int, cache: int, mutates: bool, lengthen: bool = False, held: int = 0) -> Plan:
    """How many input sets and calls make a sample, for a call that moves `moved` bytes beside a cache of `cache`.

    With `lengthen`, a call that mutates gets more sets than the cache needs, so that a sample outweighs its launch.
    `held` is the memory of one set, where saved activations may make that far more than `moved`.
    """
    sets = max(2, math.ceil(_CACHES_TO_OUTGROW * cache / max(moved, 1)))
    cached = sets > _MOST_SETS
    nominal = max(moved / _BYTES_PER_SECOND, flops / _FLOPS_PER_SECOND) + _LAUNCH_SECONDS
    most = min(_MOST_SETS, max(2, _MOST_HELD_BYTES // max(held, 1)))
    if mutates:
        # Restoring happens between samples, so each set is good for one call.
        sets = min(max(sets, math.ceil(_SHORTEST_SECONDS / nominal) if lengthen else 0), most)
        return Plan(sets, sets, cached)
    sets = min(_SETS_IN_CACHE if cached else sets, most)
    return Plan(sets, sets * math.ceil(min(_SAMPLE_SECONDS / nominal, _MOST_CALLS) / sets), cached)


class Rotation:
    def __init__(self, make: Callable[[Shift], Arguments], mutated: Collection[int], plan: Plan, device: str) -> None:
        """`make` gives a new set of operands. `mutated` are places among their tensors."""
        self._placement = RandomPlacement(device)
        self.pristine = make(stay)
        """A set that no call gets."""
        self.sets = [make(self._placement.shift) for _ in range(plan.sets)]
        self.calls = plan.calls
        self.mutates = bool(mutated)
        self._restores = [_restores(operands, self.pristine, mutated) for operands in self.sets]
        # Outputs that a wall-clock or event timer gets from the allocator move too.
        self._placement.shift()

    def restore(self, sets: int | None = None) -> None:
        """All of them, or the first so many."""
        for of_set in self._restores[:sets]:
            for copy, original in of_set:
                copy.copy_(original)

    def run(self, function: Function, move_outputs: bool = False, calls: int = 0) -> list[Any]:
        """Make one sample's calls, or else so many, and return each set's last result."""
        results: list[Any] = [None] * len(self.sets)
        for call in range(calls or self.calls):
            if move_outputs and call < len(self.sets):
                self._placement.shift()
            # A result is held until its set comes round again, or every call would write to one cached buffer.
            turn = call % len(self.sets)
            results[turn] = None
            results[turn] = function(*self.sets[turn])
        return results


def _restores(copies: Arguments, originals: Arguments, mutated: Collection[int]) -> list[tuple[Tensor, Tensor]]:
    found = {}
    for place, (copy, original) in enumerate(zip(tensors_in(copies), tensors_in(originals), strict=True)):
        # A backward pass may also have saved a global tensor.
        if place in mutated and address(copy) != address(original):
            found[address(copy)] = whole_storage(copy), whole_storage(original)
    return list(found.values())
