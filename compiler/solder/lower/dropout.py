"""Dropout's mask, from random numbers that are made where they are used."""

from typing import Any

from solder.frontend.randomness import DROPOUT_MASK, is_kept
from solder.ir.index import ravel
from solder.ir.memory import View
from solder.ir.values import Value, index_value, load
from solder.lower.rule import Site, lowers


@lowers(DROPOUT_MASK)
def _mask(site: Site, seed: View, _shape: list[Any], p: float, _order: list[int]) -> Value:
    kept: Value = is_kept(load(seed, ()), index_value(ravel(site.index, site.out.shape)), p)
    return kept
