"""Activations. Where the result is rounded to 16 bits, short formulas stand in for the library's functions.

Each is accurate to a fifth of an fp16 ulp, or to the error that eager's own formula has near 1.
"""

import math

from solder.ir.values import Value, apply, where
from solder.lower.pointwise import absolute, divide, elementwise, exp
from solder.lower.rule import Site, aten

LOG2_E = math.log2(math.e)
# A fit of log2 of the normal distribution's upper tail, highest power first. It is monotonic, so needs no clamp.
_LOG2_TAIL = (-0.00044033952, 0.00687017625, -0.051389641, -0.460260541, -1.15082746, -1.0)
# Below this tanh(x) is x, and its formula would cancel.
_TANH_IS_LINEAR = 2**-6
_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)


def _logistic(x: Value, steepness: float = 1) -> Value:
    return apply("fast_reciprocal", apply("fast_exp2", x * (-steepness * LOG2_E)) + 1)


def _sigmoid(site: Site, x: Value) -> Value:
    return _logistic(x) if site.rounds_to_half else divide(site, 1, exp(site, -x) + 1)


def _silu(site: Site, x: Value) -> Value:
    return x * _logistic(x) if site.rounds_to_half else divide(site, x, exp(site, -x) + 1)


def _tanh(site: Site, x: Value) -> Value:
    return half_tanh(x) if site.rounds_to_half else apply("tanh", x)


def half_tanh(x: Value) -> Value:
    return where(absolute(x) < _TANH_IS_LINEAR, x, apply("fast_mul_add", _logistic(x, 2), 2, -1))


def _gate(site: Site, x: Value, approximate: str) -> Value:
    """What GELU multiplies by: the normal distribution function."""
    if approximate == "tanh":
        inner = (x + x * x * x * _CUBIC) * _SLOPE
        return _logistic(inner, 2) if site.rounds_to_half else (apply("tanh", inner) + 1) * 0.5
    if not site.rounds_to_half:
        return (apply("erf", x * math.sqrt(0.5)) + 1) * 0.5
    exponent: Value | float = _LOG2_TAIL[0]
    for coefficient in _LOG2_TAIL[1:]:
        exponent = apply("fast_mul_add", absolute(x), exponent, coefficient)
    tail = apply("fast_exp2", exponent)
    return where(x > 0, 1 - tail, tail)


def _gelu(site: Site, x: Value, approximate: str = "none") -> Value:
    return x * _gate(site, x, approximate)


def _gelu_backward(site: Site, gradient: Value, x: Value, approximate: str = "none") -> Value:
    gate = _gate(site, x, approximate)
    if approximate == "tanh":
        density = gate * (1 - gate) * (x * x * (6 * _CUBIC * _SLOPE) + 2 * _SLOPE)
    elif site.rounds_to_half:
        density = apply("fast_exp2", apply("fast_mul_add", x * x, -LOG2_E / 2, -math.log2(math.tau) / 2))
    else:
        density = exp(site, x * x * -0.5) * math.tau**-0.5
    return gradient * (gate + x * density)


elementwise(lambda x: apply("maximum", x, 0), aten.relu)
elementwise(_sigmoid, aten.sigmoid, with_site=True)
elementwise(_silu, aten.silu, with_site=True)
elementwise(_tanh, aten.tanh.default, with_site=True)
elementwise(_gelu, aten.gelu, with_site=True)
elementwise(_gelu_backward, aten.gelu_backward.default, with_site=True)
