"""Spells values, loads and stores in C++, for one point of a kernel."""

import math
import struct

import torch

from solder.codegen.emitter import Emitter
from solder.ir.dtypes import DTYPES, E4M3_SATURATES, HALVES, SHORT_FLOATS
from solder.ir.effects import ATOMICS, Access, Scatter, Store
from solder.ir.index import ONE, Index, Var, within
from solder.ir.mask import ALWAYS
from solder.ir.ops import OPS, spell
from solder.ir.values import TRUE, Apply, Cast, Const, IndexValue, Indirect, Load, Value


def element_type(dtype: torch.dtype) -> str:
    """The type in memory. Bytes for bool, because GCC does not vectorise loads of that."""
    return "u8" if dtype == torch.bool else DTYPES[dtype].cpp


def stride_along(address: Index, axis: Var) -> Index | None:
    """How far the address moves when the axis moves by one, if that is the same everywhere."""
    stride = address.coefficient(axis)
    return None if stride.free or axis in (address - stride * axis.index).free else stride


class ValueEmitter(Emitter):
    DIVIDE = "/"
    vector_axis: Var | None = None  # Set while a vector loop is printed.

    def assign(self, name: str, dtype: torch.dtype, text: str) -> None:
        self.line(f"const {DTYPES[dtype].cpp} {name} = {text};")

    def clamp(self, index: Indirect) -> str:
        return f"clamp_index({self.names[index.value]}, {self.index(index.size)})"

    def element(self, access: Access) -> str:
        return f"{self.parameters[access.view.buffer]}[{self.index(access.address)}]"

    def store(self, store: Store) -> str:
        """Tiling has put the points that may collide into one thread, so a scatter needs no atomics."""
        element, value = self.element(store), self.names[store.value]
        if not isinstance(store, Scatter):
            return f"{element} = {value};"
        if store.op in ATOMICS:
            value = spell(OPS[store.op].cpp, store.value.dtype, element, value)
        assignment = f"{element} = {value};"
        return assignment if store.when is TRUE else f"if ({self.names[store.when]}) {assignment}"

    def value(self, value: Value) -> str:
        match value:
            case Const():
                return _literal(value)
            case IndexValue():
                return self.index(value.index)
            case Load():
                return self._load(value)
            case Cast():
                return self._cast(value)
        assert isinstance(value, Apply)
        return spell(OPS[value.op].cpp, value.operands[-1].dtype, *(self.names[item] for item in value.operands))

    def _load(self, load: Load) -> str:
        element = self.element(load)
        if load.mask is ALWAYS:
            return element
        buffer = load.view.buffer
        # A load that need not wait for its mask vectorises on any processor, and at any width.
        if load.mask.free >= load.address.free and within(load.address, buffer.size):
            element = self.let("v", load.dtype, element)
        elif self.vector_axis is None or stride_along(load.address, self.vector_axis) is not ONE:
            # GCC 12 gets masked loads wrong if it vectorises them as a group, and it finds strides that we do not.
            element = f"*(const volatile {element_type(load.dtype)}*)&{element}"
        return f"{self.names[load.mask]} ? {element} : 0"

    def _cast(self, cast: Cast) -> str:
        source = cast.operand
        if cast.dtype in SHORT_FLOATS:
            return f"to_{_rounding(cast)}({self.names[source]})"
        if isinstance(source, Cast) and source.dtype in HALVES and source.operand in self.names:
            return f"round_{_rounding(source)}({self.names[source.operand]})"
        if source.dtype in SHORT_FLOATS:
            return f"from_{DTYPES[source.dtype].cpp}({self.names[source]})"
        return f"{DTYPES[cast.dtype].cpp}({self.names[source]})"


def _rounding(cast: Cast) -> str:
    """The cheapest of the prelude's roundings that is right for the operand."""
    if cast.dtype == torch.bfloat16 and _is_tame(cast.operand):
        return "exact_bf16" if _fits_bf16(cast.operand) else "tame_bf16"
    if cast.dtype == torch.float8_e4m3fn and E4M3_SATURATES:
        return "saturated_fp8e4nv"
    return DTYPES[cast.dtype].cpp


def _is_tame(value: Value, depth: int = 4) -> bool:
    """A "tame" fp32 is arithmetic on bf16 values. Any NaN then has a zero low half, so rounding needs no NaN test."""
    if isinstance(value, Apply) and value.op in ("add", "sub", "mul", "div", "fast_div", "maximum", "minimum"):
        return depth > 0 and all(_is_tame(operand, depth - 1) for operand in value.operands)
    return isinstance(value, Const) or (isinstance(value, Cast) and value.operand.dtype == torch.bfloat16)


def _fits_bf16(value: Value) -> bool:
    """Whether a tame value needs no rounding."""
    if isinstance(value, Const):
        return struct.pack("<f", value.number)[:2] == bytes(2)
    if not isinstance(value, Apply):
        return True
    first, second = value.operands
    fraction, exponent = math.frexp(second.number) if isinstance(second, Const) else (0, 0)
    doubles = value.op == "mul" and abs(fraction) == 0.5 and exponent > 0
    return (doubles or value.op in ("maximum", "minimum")) and _fits_bf16(first) and _fits_bf16(second)


def _literal(constant: Const) -> str:
    number = constant.number
    if constant.dtype in SHORT_FLOATS:
        return "0"
    if number == -(2**63) and not constant.dtype.is_floating_point:
        return f"{number + 1} - 1"  # The literal itself would overflow before it is negated.
    if math.isfinite(number):
        return f"{constant.literal}f" if constant.dtype == torch.float32 else constant.literal
    if math.isnan(number):
        return '__builtin_nanf("")'
    return "-__builtin_inff()" if number < 0 else "__builtin_inff()"
