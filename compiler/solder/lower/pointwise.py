"""Elementwise operations, with eager's broadcasting, type promotion and rounding."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from solder.ir.dtypes import HALVES, arithmetic_type
from solder.ir.index import ONE, Index
from solder.ir.memory import View
from solder.ir.ops import TRANSCENDENTALS
from solder.ir.values import Const, Value, apply, const, where
from solder.lower.rule import Argument, Site, Unsupported, aten, element, lowers

Formula = Callable[..., Value]


def operand(site: Site, argument: Argument, position: int) -> Value:
    """An operand, converted to the result's type and then widened."""
    dtype = site.out.dtype
    exact = dtype in HALVES and _keeps_precision(site, argument, position)
    return element(argument, site.index, arithmetic_type(dtype) if exact else dtype).widened()


def _keeps_precision(site: Site, argument: Argument, position: int) -> bool:
    """Whether eager uses a scalar without first rounding it to 16 bits. Its CPU and GPU kernels differ in this."""
    scales = site.name in ("mul", "div", "true_divide", "floor_divide")
    if site.out.buffer.device.type == "cpu":
        return scales and position == 1 and (not isinstance(argument, View) or argument.numel is ONE)
    by_value = not isinstance(argument, View) or argument in site.scalars
    return (scales or site.name in ("add", "sub", "rsub")) and by_value


def common_type(site: Site, *arguments: Argument) -> torch.dtype:
    def stand_in(argument: Argument) -> Any:
        if isinstance(argument, View) and site.scalars.get(argument):
            return 1.0 if argument.dtype.is_floating_point else True
        if isinstance(argument, View):
            return torch.empty([1] if argument.rank else [], dtype=argument.dtype, device="meta")
        return 1 if isinstance(argument, Index) else argument

    return torch.result_type(*map(stand_in, arguments))


def exp(site: Site, x: Value) -> Value:
    may_approximate = site.rounds_to_half or site.ends_in_half
    return apply("fast_exp" if may_approximate and x.dtype == torch.float32 else "exp", x)


def divide(site: Site, a: Value | float, b: Value) -> Value:
    # Of a wider result only a reciprocal, since `x / y - 1` must be 0 where the two are equal.
    may_approximate = site.rounds_to_half or (site.ends_in_half and not isinstance(a, Value))
    return apply("fast_div" if may_approximate and b.dtype == torch.float32 else "div", a, b)


def elementwise(formula: Formula, *ops: Any, with_site: bool = False) -> None:
    """Register a formula over operands of the result's type. Keyword arguments reach it as they are."""

    @lowers(*ops)
    def rule(site: Site, *arguments: Argument | None, **keywords: Any) -> Value:
        operands = [None if item is None else operand(site, item, n) for n, item in enumerate(arguments)]
        return formula(site, *operands, **keywords) if with_site else formula(*operands, **keywords)


def is_nan(x: Value) -> Value:
    return x.ne(x)


def absolute(x: Value) -> Value:
    return apply("abs", x) if x.dtype.is_floating_point else where(x < 0, -x, x)


# Arithmetic


def _scaled(x: Value, alpha: Argument) -> Value:
    return x * element(alpha, (), x.dtype)


@lowers(aten.rsub)
def _reverse_subtract(site: Site, a: Argument, b: Argument, alpha: Argument = 1) -> Value:
    return operand(site, b, 1) - _scaled(operand(site, a, 0), alpha)


@lowers(aten.add, aten.sub)
def _add_or_subtract(site: Site, a: Argument, b: Argument, alpha: Argument = 1) -> Value:
    first, second = operand(site, a, 0), _scaled(operand(site, b, 1), alpha)
    return first + second if site.name == "add" else first - second


def _truncating_divide(a: Value, b: Value) -> Value:
    if a.dtype.is_floating_point:
        return apply("trunc", a / b)
    # Masked-off lanes load 0, and a CPU traps on that and on the most negative number over -1.
    if isinstance(b, Const) and b.number not in (0, -1):
        return apply("quotient", a, b)
    traps = b.eq(0) | b.eq(-1)
    return where(traps, a * b, apply("quotient", a, where(traps, 1, b)))


def _fmod(a: Value, b: Value) -> Value:
    return apply("fmod", a, b) if a.dtype.is_floating_point else a - _truncating_divide(a, b) * b


def _signs_differ(remainder: Value, divisor: Value) -> Value:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return where(_signs_differ(rest, b), rest + b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    if not a.dtype.is_floating_point:
        return _truncating_divide(a, b) - _signs_differ(rest, b).to(a.dtype)
    # floor(a / b) is wrong where the quotient rounds up to an integer.
    quotient = (a - rest) / b - _signs_differ(rest, b).to(a.dtype)
    return where(b.eq(0), a / b, where(quotient.eq(0), (a / b) * 0, apply("round", quotient)))


def _dividing(formula: Formula) -> Formula:
    """Eager refuses an integer division by zero on a CPU, and returns some number on a GPU."""

    def checked(site: Site, a: Value, b: Value) -> Value:
        is_safe = b.dtype.is_floating_point or (isinstance(b, Const) and b.number != 0)
        if not is_safe and site.out.buffer.device.type == "cpu":
            site.require(site.out.shape, b.ne(0), RuntimeError, "ZeroDivisionError")
        return formula(a, b)

    return checked


def _divide(site: Site, a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        # On a GPU eager multiplies by a number's reciprocal, which is many times faster than an exact division.
        if isinstance(b, Const) and b.number and site.out.buffer.device.type != "cpu":
            return a * (1 / b.number)
        return divide(site, a, b)
    if rounding_mode == "trunc" and site.rounds_to_half:
        return apply("trunc", (a / b).to(site.out.dtype).widened())
    return _dividing(floor_divide if rounding_mode == "floor" else _truncating_divide)(site, a, b)


def _power(base: Value, exponent: Value) -> Value:
    number = exponent.number if isinstance(exponent, Const) else math.nan
    floating = base.dtype.is_floating_point
    if number in range(4 if floating else 64):
        result = const(1, base.dtype)
        for bit in reversed(range(int(number).bit_length())):  # Square and multiply.
            squared = result if isinstance(result, Const) and result.number == 1 else result * result
            result = base * squared if int(number) >> bit & 1 else squared
        return result
    if not floating:
        raise Unsupported
    if abs(number) == 0.5:
        return apply("sqrt" if number > 0 else "rsqrt", base)
    return 1 / _power(base, const(-number, base.dtype)) if number in (-1, -2) else apply("pow", base, exponent)


def _clamp(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _rounding(op: str) -> Formula:
    return lambda x: apply(op, x) if x.dtype.is_floating_point else x


def _round_to_decimals(x: Value, decimals: int) -> Value:
    if not x.dtype.is_floating_point:
        raise Unsupported
    scale = 10.0 ** abs(decimals)
    return apply("round", x * scale) / scale if decimals >= 0 else apply("round", x / scale) * scale


def _shift(op: str) -> Formula:
    def formula(x: Value, count: Value) -> Value:
        if x.dtype.is_floating_point:
            raise Unsupported
        width = x.dtype.itemsize * 8
        too_far = (count < 0) | (count >= width)
        shifted = apply(op, x, where(too_far, width - 1, count))
        return where(too_far, 0, shifted) if op == "shift_left" else shifted

    return formula


elementwise(operator.mul, aten.mul)
elementwise(operator.neg, aten.neg)
elementwise(_divide, aten.div, aten.true_divide, with_site=True)
elementwise(lambda site, x: divide(site, 1, x), aten.reciprocal, with_site=True)
elementwise(_dividing(floor_divide), aten.floor_divide, with_site=True)
elementwise(_dividing(_remainder), aten.remainder, with_site=True)
elementwise(_dividing(_fmod), aten.fmod, with_site=True)
elementwise(_round_to_decimals, aten.round.decimals)
elementwise(_power, aten.pow)
elementwise(absolute, aten.abs)
elementwise(lambda a, b: where(is_nan(a) | (b > a), b, a), aten.fmax)
elementwise(lambda a, b: where(is_nan(a) | (b < a), b, a), aten.fmin)
elementwise(lambda a, b, c: a * b + c, "prims.fma.default")  # Some torch releases trace `addcmul_` as this.
elementwise(lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype), aten.sign, aten.sgn)
elementwise(_clamp, aten.clamp, aten.clamp_min)
elementwise(lambda x, high: _clamp(x, None, high), aten.clamp_max)
elementwise(lambda x: x - apply("trunc", x), aten.frac)
elementwise(_shift("shift_left"), aten.bitwise_left_shift, aten.__lshift__)
elementwise(_shift("shift_right"), aten.bitwise_right_shift, aten.__rshift__)
for _name in ("floor", "ceil", "trunc", "round"):
    elementwise(_rounding(_name), getattr(aten, _name).default)
for _name in (*TRANSCENDENTALS, "sqrt", "rsqrt", "atan2", "hypot", "logaddexp", "maximum", "minimum"):
    if _name not in ("exp", "tanh"):
        elementwise(partial(apply, _name), getattr(aten, _name).default)
elementwise(exp, aten.exp.default, with_site=True)


# Comparisons and logic


def predicate(formula: Formula, op: Any) -> None:
    @lowers(op)
    def rule(site: Site, *arguments: Argument) -> Value:
        dtype = common_type(site, arguments[0], arguments[-1])
        return formula(*(element(argument, site.index, dtype).widened() for argument in arguments))


def logic(formula: Formula, logical: Any, bitwise: Any) -> None:
    @lowers(logical, bitwise)
    def rule(site: Site, *arguments: Argument) -> Value:
        if site.out.dtype.is_floating_point:
            raise Unsupported
        values = [site.read(argument) for argument in arguments]
        return formula(*(value if value.dtype == torch.bool else value.widened() for value in values))


predicate(Value.eq, aten.eq)
predicate(Value.ne, aten.ne)
predicate(operator.lt, aten.lt)
predicate(operator.le, aten.le)
predicate(operator.gt, aten.gt)
predicate(operator.ge, aten.ge)
predicate(is_nan, aten.isnan)
predicate(lambda x: absolute(x).eq(math.inf) if x.dtype.is_floating_point else const(False, torch.bool), aten.isinf)
logic(operator.and_, aten.logical_and, aten.bitwise_and)
logic(operator.or_, aten.logical_or, aten.bitwise_or)
logic(operator.xor, aten.logical_xor, aten.bitwise_xor)
logic(operator.invert, aten.logical_not, aten.bitwise_not)


@lowers(aten.where.self)
def _where(site: Site, condition: View, chosen: Argument, otherwise: Argument) -> Value:
    return where(element(condition, site.index, torch.bool), site.read(chosen), site.read(otherwise))


@lowers(aten.masked_fill)
def _masked_fill(site: Site, x: View, mask: View, value: Argument) -> Value:
    return _where(site, mask, value, x)
