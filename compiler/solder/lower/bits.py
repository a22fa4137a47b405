"""Operations on the bits of a float."""

import math

import torch

from solder.ir.dtypes import HALVES, limits
from solder.ir.memory import View
from solder.ir.values import Value, apply, const, load, where
from solder.lower.pointwise import elementwise, is_nan, predicate
from solder.lower.rule import Site, Unsupported, aten, lowers


def _bitcast(x: Value) -> Value:
    return apply("bitcast", x)


def _flip_negatives(bits: Value) -> Value:
    return where(bits < 0, bits ^ limits(bits.dtype)[1], bits)


def to_ordered_int(x: Value, nan_is_greatest: bool) -> Value:
    """An integer that compares as the number does."""
    if not x.dtype.is_floating_point:
        return x
    key = _flip_negatives(_bitcast(x))
    least, greatest = limits(key.dtype)
    return where(is_nan(x), greatest if nan_is_greatest else least, key)


def from_ordered_int(key: Value, dtype: torch.dtype) -> Value:
    return _bitcast(_flip_negatives(key)) if dtype.is_floating_point else key


def _sign_bit(x: Value) -> Value:
    return (_bitcast(x) if x.dtype.is_floating_point else x) < 0


def _copy_sign(magnitude: Value, sign: Value) -> Value:
    bits = _bitcast(sign)
    least, greatest = limits(bits.dtype)
    return _bitcast(_bitcast(magnitude) & greatest | bits & least)


def _next_after(site: Site, x: Value, towards: Value) -> Value:
    if site.rounds_to_half:
        raise Unsupported
    bits = _bitcast(x)
    moved = _bitcast(where((x < towards) ^ (x < 0), bits + 1, bits - 1))
    moved = where(x.eq(0), _copy_sign(_bitcast(const(1, bits.dtype)), towards), moved)
    return where(is_nan(x) | is_nan(towards), x + towards, where(x.eq(towards), towards, moved))


@lowers(aten.frexp.Tensor)
def _frexp(site: Site, operand: View) -> None:
    x = load(operand, site.index).widened()
    info = torch.finfo(x.dtype)
    digits, bias = -int(math.log2(info.eps)), -int(math.log2(info.tiny))
    exponent_mask = (2 * bias + 3) << digits  # `bias` is one less than IEEE's, as frexp's fraction is in [0.5, 1).
    subnormal = apply("abs", x) < info.tiny
    bits = _bitcast(where(subnormal, x * 2.0**digits, x))
    exponent = ((bits & exponent_mask) >> digits) - where(subnormal, bias + digits, const(bias, bits.dtype))
    ordinary = x.ne(0) & (apply("abs", x) < math.inf)
    site.define(site.out, where(ordinary, _bitcast(bits & ~exponent_mask | bias << digits), x))
    site.define(site.results[1], where(ordinary, exponent, 0))


@lowers(aten.ldexp.Tensor)
def _ldexp(site: Site, x: View, exponent: View) -> Value:
    """Three powers of two span any exponent. The one nearest to 1 goes first, so that only the last rounds."""
    is_integer = not exponent.dtype.is_floating_point and exponent.dtype != torch.bool
    if not is_integer or x.dtype != site.out.dtype or x.dtype not in (*HALVES, torch.float32):
        raise Unsupported
    value, rest, powers = site.read(x).widened(), load(exponent, site.index).to(torch.int32), []
    for _ in range(3):
        part = apply("minimum", apply("maximum", rest, -126), 127)
        powers.append(_bitcast((part + 127) << 23))
        rest -= part
    return math.prod(reversed(powers), start=value)


predicate(_sign_bit, aten.signbit)
elementwise(_copy_sign, aten.copysign)
elementwise(_next_after, aten.nextafter, with_site=True)
