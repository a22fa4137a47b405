"""Makes the choices that hold only for some sizes: 32- or 64-bit integers and sums, and the CPU's row cache.

The general choice is slow, so with dynamic sizes the kernel gets variants, and each launch picks one.
"""

import math
from dataclasses import replace

import torch

from solder.ir.index import Atom, Bounded, FloorDiv, Index, Symbol, product, total, volume
from solder.ir.mask import ALWAYS, NEVER, Mask, ge_zero
from solder.ir.node import Lookup, Node, find, rewrite
from solder.ir.program import Kernel, Program, SizeDispatch
from solder.ir.tiling import TritonTiling
from solder.ir.values import Reduce
from solder.schedule.narrow import narrow_integers
from solder.schedule.row_cache import cache_row_values
from solder.target import Target

# Leaves room for the lanes past the end of the last block.
_MAX_INT32_INDEX = 2**31 - 2**16
# With more terms in one fp32 accumulator, its rounding error becomes visible.
_MAX_TERMS_IN_FP32 = 4096


def add_size_variants(program: Program, target: Target) -> Program:
    steps = (_with_variants(step, target) if isinstance(step, Kernel) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def _with_variants(kernel: Kernel, target: Target) -> Kernel:
    kernel = replace(kernel, effects=narrow_integers(kernel.effects))
    fp64_sums = replace(kernel, effects=rewrite(kernel.effects, _sum_in_fp64))
    short_rows = ALWAYS
    if fp64_sums.effects != kernel.effects and not kernel.template:
        accumulators = math.prod(kernel.blocks[axis] for axis in kernel.reduced)
        short_rows = ge_zero(_MAX_TERMS_IN_FP32 * accumulators - volume(kernel.reduced))
    any_rows = kernel if short_rows is ALWAYS else fp64_sums
    if target.language == "cpp":  # C++ always has 64-bit indices.
        with_row_cache, fits_on_stack = cache_row_values(kernel)
        return _dispatch(short_rows & fits_on_stack, with_row_cache, any_rows)
    fits_int32 = _fits_32_bits(kernel)
    with_int64 = replace(any_rows, tiling=replace(kernel.tiling_as(TritonTiling), int64_indices=True))
    general = _dispatch(fits_int32, any_rows, with_int64)
    return general if short_rows is ALWAYS else _dispatch(fits_int32 & short_rows, kernel, general)


def _dispatch(condition: Mask, usual: Kernel, otherwise: Kernel) -> Kernel:
    if condition is ALWAYS:
        return usual
    if condition is NEVER:
        return otherwise
    return replace(usual, dispatch=SizeDispatch(condition, otherwise))


def _sum_in_fp64(node: Node, new: Lookup) -> Node | None:
    if isinstance(node, Reduce) and node.op == "add" and node.dtype == torch.float32:
        return Reduce(torch.float64, "add", new(node.body).to(torch.float64)).to(torch.float32)
    return None


def _fits_32_bits(kernel: Kernel) -> Mask:
    indices = find(Index, [*kernel.effects, *(axis.size for axis in kernel.every_axis)])
    doubtful = [index for index in indices if index.largest_magnitude > _MAX_INT32_INDEX]
    signs = (symbol.index for symbol in find(Symbol, doubtful))
    return ge_zero(*signs, *(_MAX_INT32_INDEX - _magnitude(index) for index in doubtful))


def _magnitude(index: Index) -> Index:
    """A bound on the absolute value in terms of symbols alone, as long as none of those is negative."""

    def of(atom: Atom) -> Index:
        if isinstance(atom, FloorDiv):
            quotient = _magnitude(atom.dividend) // atom.divisor
            return quotient + 1 if atom.bounds[0] < 0 else quotient  # A negative quotient rounds away from zero.
        return atom.size if isinstance(atom, Bounded) else atom.index

    return total(product(map(of, monomial)) * abs(factor) for monomial, factor in index.terms)
