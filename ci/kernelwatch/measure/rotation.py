"""Rotating buffers: copies of the inputs that calls take in turn, so that no call finds its data in the L2 cache."""

import math
from dataclasses import dataclass
from typing import Any

from kernelwatch.measure.case import Function
from kernelwatch.measure.tensors import Arguments, RandomPlacement, tensors_in, whole_storage

_CACHES_TO_OUTGROW = 4
_MOST_SETS = 32
_SETS_IN_CACHE = 4
_MOST_CALLS = 200
_SAMPLE_SECONDS = 1e-3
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


def plan_rotation(moved: int, flops: int, cache: int, mutates: bool) -> Plan:
    """How many input sets and calls make a sample, for a call that moves `moved` bytes beside a cache of `cache`."""
    sets = max(2, math.ceil(_CACHES_TO_OUTGROW * cache / max(moved, 1)))
    cached = sets > _MOST_SETS
    if mutates:
        # Restoring happens between samples, so each set is good for one call.
        sets = min(sets, _MOST_SETS)
        return Plan(sets, sets, cached)
    sets = _SETS_IN_CACHE if cached else sets
    nominal = max(moved / _BYTES_PER_SECOND, flops / _FLOPS_PER_SECOND) + _LAUNCH_SECONDS
    return Plan(sets, sets * math.ceil(min(_SAMPLE_SECONDS / nominal, _MOST_CALLS) / sets), cached)


class Rotation:
    def __init__(self, arguments: Arguments, mutated: list[int], plan: Plan, device: str) -> None:
        self._placement = RandomPlacement(device)
        self.sets = [self._placement.copy(arguments) for _ in range(plan.sets)]
        self.calls = plan.calls
        self.mutates = bool(mutated)
        self._restores = [
            (whole_storage(copy), whole_storage(original))
            for copies in self.sets
            for index, (copy, original) in enumerate(zip(tensors_in(copies), tensors_in(arguments), strict=True))
            if index in mutated
        ]
        # Outputs that a wall-clock or event timer gets from the allocator move too.
        self._placement.shift()

    def restore(self) -> None:
        for copy, original in self._restores:
            copy.copy_(original)

    def call(self, function: Function) -> Any:
        self.restore()
        return function(*self.sets[0])

    def run(self, function: Function, move_outputs: bool = False) -> list[Any]:
        """Make one sample's calls, and return each set's last result."""
        results: list[Any] = [None] * len(self.sets)
        for call in range(self.calls):
            if move_outputs and call < len(self.sets):
                self._placement.shift()
            # A result is held until its set comes round again, or every call would write to one cached buffer.
            turn = call % len(self.sets)
            results[turn] = None
            results[turn] = function(*self.sets[turn])
        return results
