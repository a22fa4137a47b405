"""Dropout, with random numbers that are made where they are used."""

import torch

from solder.ir.index import ravel
from solder.ir.memory import View
from solder.ir.values import TRUE, Value, index_value, load
from solder.lower.rule import Site, aten, lowers

# The constants of SplitMix64 (Steele, Lea and Flood), with Stafford's thirteenth mixer.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def random_word(seed: Value, counter: Value) -> Value:
    """An int32 that depends on nothing but its arguments, so that no fusion, tiling or target changes it."""
    state = seed + counter * _STEP
    for shift, factor in _ROUNDS:
        unsigned_shift = (state >> shift) & (2 ** (64 - shift) - 1)
        state = (state ^ unsigned_shift) * factor
    return (state >> 32).to(torch.int32)


@lowers(aten.native_dropout.default)
def _dropout(site: Site, x: View, p: float, train: bool | None) -> None:
    mask, kept, scale = site.results[1], TRUE, 1.0
    if train is not False and p > 0:
        word = random_word(load(site.new_seed(), ()), index_value(ravel(site.index, x.shape)))
        kept = word < min(int((1 - p) * 2**32), 2**32 - 1) - 2**31
        scale = 1 / (1 - p) if p < 1 else 0
    site.define(mask, kept)
    value = site.read(x).widened()
    site.define(site.out, value * load(mask, site.index).to(value.dtype) * scale)
