"""The element types that kernels handle, one row each."""

from typing import NamedTuple

import torch


class DType(NamedTuple):
    short: str
    """The name in printed IR and in a Triton signature."""
    triton: str
    cpp: str
    arithmetic: torch.dtype
    """Narrow types are for storage: an operation widens to this type and rounds its result back, as eager does."""


DTYPES = {
    torch.bool: DType("i1", "tl.int1", "bool", torch.int32),
    torch.uint8: DType("u8", "tl.uint8", "u8", torch.int32),
    torch.int8: DType("i8", "tl.int8", "i8", torch.int32),
    torch.int16: DType("i16", "tl.int16", "i16", torch.int32),
    torch.int32: DType("i32", "tl.int32", "i32", torch.int32),
    torch.int64: DType("i64", "tl.int64", "i64", torch.int64),
    torch.float8_e4m3fn: DType("fp8e4nv", "tl.float8e4nv", "fp8e4nv", torch.float32),
    torch.float8_e5m2: DType("fp8e5", "tl.float8e5", "fp8e5", torch.float32),
    torch.float16: DType("fp16", "tl.float16", "fp16", torch.float32),
    torch.bfloat16: DType("bf16", "tl.bfloat16", "bf16", torch.float32),
    torch.float32: DType("fp32", "tl.float32", "float", torch.float32),
    torch.float64: DType("fp64", "tl.float64", "double", torch.float64),
}
HALVES = (torch.float16, torch.bfloat16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
"""Kernels convert, move and multiply these. Eager has no other arithmetic for them."""
E4M3_SATURATES = bool(torch.tensor(1e9, dtype=torch.float32, device="cpu").to(FP8[0]).float().isfinite())
"""e4m3 has no infinity. Too large a number becomes NaN in torch 2.11, and the largest one in 2.13."""
SHORT_FLOATS = HALVES + FP8
FLOATS = (torch.float32, torch.float64)
INTEGERS = (torch.int32, torch.int64)
SAME_WIDTH = dict(zip(FLOATS + INTEGERS, INTEGERS + FLOATS, strict=True))


def arithmetic_type(dtype: torch.dtype) -> torch.dtype:
    return DTYPES[dtype].arithmetic


def limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype.is_floating_point:
        return float("-inf"), float("inf")
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
