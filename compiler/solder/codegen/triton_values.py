"""The values whose Triton spelling is not that of their operation alone."""

import math
from collections.abc import Callable, Mapping

import torch

from solder.ir.dtypes import DTYPES, E4M3_SATURATES, FP8, HALVES
from solder.ir.node import Node
from solder.ir.ops import OPS, ROUND_TO_BF16, instruction, spell
from solder.ir.values import Apply, Cast, Const, Value, fits_in

_SMALLEST_NORMAL = torch.finfo(torch.float32).tiny


def literal(constant: Value, shape: str = "[]") -> str:
    assert isinstance(constant, Const)
    dtype = DTYPES[constant.dtype].triton
    if constant.literal == "-0.0":  # Triton would make this +0.
        return f"tl.full({shape}, 0.0, {dtype}) * -1.0"
    number = constant.literal if math.isfinite(constant.number) else f'float("{constant.literal}")'
    return f"tl.full({shape}, {number}, {dtype})"


def conversion(cast: Cast, names: Mapping[Node, str]) -> str:
    match cast:
        case Cast(operand=Apply() as result) if _runs_in_16_bits(cast):
            to = DTYPES[cast.dtype].triton
            operands = (names[x.operand] if isinstance(x, Cast) else f"{names[x]}.to({to})" for x in result.operands)
            return spell(OPS[result.op].triton, result.dtype, *operands)
        case Cast(operand=Cast(dtype=torch.bfloat16, operand=single) as rounded) if not _runs_in_16_bits(rounded):
            return instruction(ROUND_TO_BF16).format(names[single])
        case Cast() if cast.dtype in FP8:
            return _to_fp8(names[cast.operand], cast.dtype)
    return f"{names[cast.operand]}.to({DTYPES[cast.dtype].triton})"


def _runs_in_16_bits(rounded: Cast) -> bool:
    """One instruction then does two elements. fp32 has so many more digits that rounding through it gives the same."""
    match rounded:
        case Cast(dtype=half, operand=Apply(op="add" | "sub" | "mul", operands=operands)) if half in HALVES:
            return all(isinstance(x, Cast | Const) and fits_in(x, half) for x in operands)
    return False


def _to_fp8(x: str, dtype: torch.dtype) -> str:
    """The GPU's conversion saturates. The bounds are the midpoints between the largest number and the next code."""
    if dtype == torch.float8_e5m2:  # Adding 1 to the code would be shorter, but Triton 3.6 miscompiles that.
        infinity = f"tl.where({x} < 0, 0xFC, 0x7C).to(tl.uint8).to(tl.float8e5, bitcast=True)"
        return f"tl.where(tl.abs({x}) >= 61440, {infinity}, {x}.to(tl.float8e5))"
    in_range = x if E4M3_SATURATES else f'tl.where(tl.abs({x}) > 464, float("nan"), {x})'
    return f"{in_range}.to(tl.float8e4nv)"


def has_exact_reciprocal(divisor: Const) -> bool:
    size = abs(divisor.number)
    return _SMALLEST_NORMAL <= size <= 1 / _SMALLEST_NORMAL and math.frexp(size)[0] == 0.5


def divide_by_shared(x: str, divisor: str, let: Callable[[str], str]) -> str:
    """Markstein's quotient from one reciprocal, in half the instructions of a division.

    It is correctly rounded unless `x` or the result is under 2^-100, where the last bit may differ.
    The scale makes the divisor positive, which keeps a zero's sign, and keeps its reciprocal a normal number.
    """
    size = let(f"tl.abs({divisor})")
    scale = let(f"tl.where({size} > 2.0**100, 2.0**-64, tl.where({size} < 2.0**-100, 2.0**64, 1.0))")
    size = let(f"{size} * {scale}")
    minus_reciprocal = let(f"tl.div_rn(-1.0, {size})")
    minus_x = let(f"{x} * tl.where({divisor}.to(tl.int32, bitcast=True) < 0, {scale}, -{scale})")
    rough = let(f"{minus_x} * {minus_reciprocal}")
    refined = let(f"tl.fma(tl.fma({rough}, {size}, {minus_x}), {minus_reciprocal}, {rough})")
    return f"tl.where({refined} == {refined}, {refined}, {rough})"  # An infinity makes the remainder NaN.
