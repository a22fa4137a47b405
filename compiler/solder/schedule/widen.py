"""Gives a kernel 64-bit indices and sums where its sizes need them.

Both are slow, so if that depends on sizes known only at run time, each launch picks among variants.
"""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from solder.ir.index import Atom, Bounded, FloorDiv, Index, Symbol, product, total, volume
from solder.ir.mask import ALWAYS, NEVER, Mask, holds
from solder.ir.node import Lookup, Node, find, rewrite
from solder.ir.program import Kernel, Program
from solder.ir.values import Reduce
from solder.schedule.keep import keep_costly_values
from solder.schedule.narrow import narrow_integers
from solder.target import Target

# Leaves room for the lanes past the end of the last block.
_LARGEST_NARROW_INDEX = 2**31 - 2**16
# With more in one accumulator, its rounding errors would show.
_MOST_TERMS_IN_FP32 = 4096


def widen(program: Program, target: Target) -> Program:
    steps = (_widen(step, target) if isinstance(step, Kernel) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def _widen(kernel: Kernel, target: Target) -> Kernel:
    kernel = replace(kernel, effects=narrow_integers(kernel.effects))
    assert kernel.tiling
    precise = replace(kernel, effects=rewrite(kernel.effects, _sum_in_fp64))
    lanes = math.prod(kernel.blocks[axis] for axis in kernel.reduced)
    short = ALWAYS if precise.effects == kernel.effects else holds(_MOST_TERMS_IN_FP32 * lanes - volume(kernel.reduced))
    if target.language == "cpp":  # Its indices are always wide.
        keeping, fits = keep_costly_values(kernel)
        return _either(short & fits, keeping, kernel if short is ALWAYS else precise)
    narrow = _fits_32_bits(kernel)
    wide = replace(kernel if short is ALWAYS else precise, tiling=replace(kernel.tiling, wide=True))
    general = _either(narrow, precise, wide)
    return _either(narrow, kernel, wide) if short is ALWAYS else _either(narrow & short, kernel, general)


def _either(sizes: Mask, usual: Kernel, other: Kernel) -> Kernel:
    return usual if sizes is ALWAYS else other if sizes is NEVER else replace(usual, limit=(sizes, other))


def _sum_in_fp64(node: Node, new: Lookup) -> Node | None:
    if isinstance(node, Reduce) and node.op == "add" and node.dtype == torch.float32:
        return Reduce(torch.float64, "add", new(node.body).to(torch.float64)).to(torch.float32)
    return None


def _fits_32_bits(kernel: Kernel) -> Mask:
    indices = find(Index, [*kernel.effects, *(axis.size for axis in kernel.axes + kernel.reduced)])
    doubtful = [index for index in indices if index.largest_magnitude > _LARGEST_NARROW_INDEX]
    signs = (symbol.index for symbol in find(Symbol, doubtful))
    return holds(*signs, *(_LARGEST_NARROW_INDEX - _magnitude(index) for index in doubtful))


def _magnitude(index: Index) -> Index:
    """A bound on the absolute value in terms of symbols alone, as long as none of those is negative."""

    def of(atom: Atom) -> Index:
        if isinstance(atom, FloorDiv):
            return _magnitude(atom.dividend) // atom.divisor + int(atom.bounds[0] < 0)
        return atom.size if isinstance(atom, Bounded) else atom.index

    return total(product(map(of, monomial)) * abs(factor) for monomial, factor in index.terms)
