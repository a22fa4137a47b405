"""The primitive operations. A row holds the type rule, a reference in torch, and the spelling on each target."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from solder.ir.dtypes import DTYPES, FLOATS, INTEGERS, SAME_WIDTH

NUMBERS = FLOATS + INTEGERS
BITS = (*INTEGERS, torch.bool)
CALL_COST = 16
"""A function that costs less than this is an instruction of the processor."""
_SCALAR_IN_CPP = ("erfc", "lgamma")
_VECTORISED_FOR_FP64 = ("exp", "expm1", "log", "log1p", "tanh")

Spelling = str | dict[tuple[torch.dtype, ...], str]
"""A format string over the operands, or one for each group of operand types."""


class Op(NamedTuple):
    arity: int
    accepts: tuple[torch.dtype, ...]
    """All operands have one of these types, and the same one. The condition of `where` is the exception."""
    reference: Callable[..., Tensor]
    triton: Spelling
    cpp: Spelling
    cost: int = 1
    """Roughly, in additions."""
    result: Callable[[torch.dtype], torch.dtype] = lambda operands: operands


def spell(spelling: Spelling, dtype: torch.dtype, *operands: str) -> str:
    if not isinstance(spelling, str):
        spelling = next(text for dtypes, text in spelling.items() if dtype in dtypes)
    return spelling.format(*operands)


def _infix(symbol: str, accepts: tuple[torch.dtype, ...], reference: Callable[..., Tensor]) -> Op:
    return Op(2, accepts, reference, f"{{}} {symbol} {{}}", f"{{}} {symbol} {{}}")


def _comparison(symbol: str, reference: Callable[..., Tensor]) -> Op:
    return _infix(symbol, NUMBERS, reference)._replace(result=lambda operands: torch.bool)


def _library(name: str, reference: Callable[..., Tensor], arity: int = 1, cost: int = 16, triton: Spelling = "") -> Op:
    """A function that libm and libdevice both have."""
    operands = ", ".join(["{}"] * arity)
    single = f"{name}f" if name in _SCALAR_IN_CPP or cost < CALL_COST else f"vector_{name}"
    double = f"vector_{name}" if name in _VECTORISED_FOR_FP64 else name
    cpp = _by_width(f"{single}({operands})", f"{double}({operands})")
    return Op(arity, FLOATS, reference, triton or f"libdevice.{name}({operands})", cpp, cost)


def _by_width(single: str, double: str) -> Spelling:
    return {(torch.float32,): single, (torch.float64,): double}


def _extremum(name: str, beats: str, reference: Callable[..., Tensor]) -> Op:
    triton: Spelling = {
        FLOATS: f"tl.{name}({{}}, {{}}, propagate_nan=tl.PropagateNan.ALL)",
        INTEGERS: f"tl.{name}({{}}, {{}})",
    }
    cpp: Spelling = {
        FLOATS: f"({{0}} {beats} {{1}}) | ({{0}} != {{0}}) ? {{0}} : {{1}}",
        INTEGERS: f"{{0}} {beats} {{1}} ? {{0}} : {{1}}",
    }
    return Op(2, NUMBERS, reference, triton, cpp)


def _from_bits(half: torch.dtype) -> Op:
    triton = f"{{}}.to(tl.int16).to({DTYPES[half].triton}, bitcast=True)"
    return Op(1, (torch.int32,), lambda x: x.short().view(half), triton, "{}", 0, lambda operands: half)


def instruction(text: str) -> str:
    """The Triton spelling of one of `INSTRUCTIONS`."""
    return f'tl.inline_asm_elementwise("{text}", "=r,r", [{{}}], tl.float32, True, 1)'


_EXP2, _RECIPROCAL, _TANH = (f"{name}.f32 $0, $1;" for name in ("ex2.approx.ftz", "rcp.approx.ftz", "tanh.approx"))
# Rounds fp32 to bf16 precision by packing the bf16 above a zero. It has four times the rate of Triton's conversion.
ROUND_TO_BF16 = "cvt.rn.bf16x2.f32 $0, $1, 0f00000000;"
# A use of a value that Triton cannot remove, and that costs nothing.
TOUCH = "mov.b32 $0, $1;"
INSTRUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    _EXP2: torch.exp2,
    _RECIPROCAL: torch.reciprocal,
    _TANH: torch.tanh,
    ROUND_TO_BF16: lambda x: x.bfloat16().float(),
    TOUCH: torch.clone,
}
"""The inline PTX that kernels use, each from fp32 to fp32, with its reference in torch."""

_SAME_NAME_IN_TORCH = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma"
)
TRANSCENDENTALS = tuple(_SAME_NAME_IN_TORCH.split())
_LOG_ADD_EXP = "tl.maximum({0}, {1}) + libdevice.log1p(libdevice.exp(tl.where({0} == {1}, 0.0, -tl.abs({0} - {1}))))"

OPS: dict[str, Op] = {
    "add": _infix("+", NUMBERS, torch.add),
    "sub": _infix("-", NUMBERS, torch.sub),
    "mul": _infix("*", NUMBERS, torch.mul),
    "div": Op(2, FLOATS, torch.div, _by_width("tl.div_rn({}, {})", "{} / {}"), "{} / {}", 8),
    # Integer division that truncates. The divisor is never 0 or -1, which would trap on a CPU.
    "quotient": Op(2, INTEGERS, lambda a, b: torch.div(a, b, rounding_mode="trunc"), "{} // {}", "{} / {}", 16),
    "maximum": _extremum("maximum", ">", torch.maximum),
    "minimum": _extremum("minimum", "<", torch.minimum),
    "and": _infix("&", BITS, torch.bitwise_and),
    "or": _infix("|", BITS, torch.bitwise_or),
    "xor": _infix("^", BITS, torch.bitwise_xor),
    # The count is less than the type's width.
    "shift_left": _infix("<<", INTEGERS, torch.bitwise_left_shift),
    "shift_right": _infix(">>", INTEGERS, torch.bitwise_right_shift),
    "eq": _comparison("==", torch.eq),
    "ne": _comparison("!=", torch.ne),
    "lt": _comparison("<", torch.lt),
    "le": _comparison("<=", torch.le),
    "where": Op(3, tuple(DTYPES), torch.where, "tl.where({}, {}, {})", "{} ? {} : {}"),
    # Marks a value for the row cache: later reduction loops read it back instead of computing it again.
    "keep": Op(1, tuple(DTYPES), torch.clone, "{}", "{}", 0),
    # Whether a key falls to a part, when attention's keys are dealt out. Any deal is right that gives each key to one
    # part. The reference gives all to the first, and a kernel's loop visits only its own.
    "is_dealt": Op(1, INTEGERS, lambda part: part == 0, "{} >= 0", "{} >= 0", 0, lambda operands: torch.bool),
    "abs": _library("fabs", torch.abs, cost=1, triton="tl.abs({})"),
    "floor": _library("floor", torch.floor, cost=1),
    "ceil": _library("ceil", torch.ceil, cost=1),
    "trunc": _library("trunc", torch.trunc, cost=1),
    "round": _library("rint", torch.round, cost=1),
    "sqrt": _library("sqrt", torch.sqrt, cost=8, triton=_by_width("tl.sqrt_rn({})", "tl.sqrt({})")),
    "rsqrt": Op(1, FLOATS, torch.rsqrt, "libdevice.rsqrt({})", _by_width("1 / sqrtf({})", "1 / sqrt({})"), 4),
    "pow": _library("pow", torch.pow, arity=2, cost=48),
    "atan2": _library("atan2", torch.atan2, arity=2, cost=32),
    "fmod": _library("fmod", torch.fmod, arity=2, cost=32),
    "hypot": _library("hypot", torch.hypot, arity=2),
    **{name: _library(name, getattr(torch, name)) for name in TRANSCENDENTALS},
    "logaddexp": Op(2, FLOATS, torch.logaddexp, _LOG_ADD_EXP, "log_add_exp({}, {})", cost=40),
    # A float's bits as an integer of its width, or the other way.
    "bitcast": Op(
        1,
        NUMBERS,
        lambda x: x.view(SAME_WIDTH[x.dtype]),
        {(dtype,): f"{{}}.to({DTYPES[twin].triton}, bitcast=True)" for dtype, twin in SAME_WIDTH.items()},
        {(dtype,): f"__builtin_bit_cast({DTYPES[twin].cpp}, {{}})" for dtype, twin in SAME_WIDTH.items()},
        0,
        SAME_WIDTH.__getitem__,
    ),
    # An integer's low 16 bits as a float.
    "bits_to_bf16": _from_bits(torch.bfloat16),
    "bits_to_fp16": _from_bits(torch.float16),
    # A few units in the last place off on a GPU. Only for results that are then rounded to 16 bits.
    "fast_div": Op(2, (torch.float32,), torch.div, "{} / {}", "{} / {}", 4),
    "fast_exp": Op(1, (torch.float32,), torch.exp, "tl.exp({})", "vector_exp({})", 4),
    "fast_mul_add": Op(3, (torch.float32,), lambda a, b, c: a * b + c, "tl.fma({}, {}, {})", "mul_add({}, {}, {})"),
    "fast_tanh": Op(1, (torch.float32,), torch.tanh, instruction(_TANH), "vector_tanh({})", 4),
    # These two also flush subnormals to zero.
    "fast_exp2": Op(1, (torch.float32,), torch.exp2, instruction(_EXP2), "vector_fast_exp2({})", 4),
    "fast_reciprocal": Op(1, (torch.float32,), torch.reciprocal, instruction(_RECIPROCAL), "1 / {}", 4),
}


class Reducer(NamedTuple):
    identity: Callable[[float, float], float]
    """From the type's least and greatest values."""
    reference: Callable[..., Tensor]
    cumulative: Callable[[Tensor, int], Tensor]


REDUCERS = {
    "add": Reducer(lambda least, greatest: 0, torch.sum, torch.cumsum),
    "mul": Reducer(lambda least, greatest: 1, torch.prod, torch.cumprod),
    "maximum": Reducer(lambda least, greatest: least, torch.amax, lambda x, dim: x.cummax(dim).values),
    "minimum": Reducer(lambda least, greatest: greatest, torch.amin, lambda x, dim: x.cummin(dim).values),
    "logaddexp": Reducer(lambda least, greatest: least, torch.logsumexp, torch.logcumsumexp),
}
