"""This machine's two ceilings, measured: how fast it streams memory, and how fast it multiplies."""

import time
from collections.abc import Callable, Iterable

import torch

from kernelwatch.measure.events import device_seconds
from kernelwatch.measure.machine import active_device

# Large enough to outgrow the caches and to fill the device, and small enough to take a moment.
_COPIED_BYTES = {"cuda": 1 << 29, "cpu": 1 << 27}
_MATRIX_SIZE = {"cuda": 4096, "cpu": 512}
_TIMES = 4
_FIRST_WITH_FP8 = (8, 9)


def measure_ceilings(dtypes: Iterable[str]) -> dict[str, float]:
    """Per second: `bytes` read and written, and the operations of a large matmul in each dtype."""
    device = active_device()
    source = torch.ones(_COPIED_BYTES[device] // 4, device=device)
    target = torch.empty_like(source)
    ceilings = {"bytes": 2 * source.nbytes / _best_seconds(lambda: target.copy_(source), device)}
    size = _MATRIX_SIZE[device]
    capability = torch.cuda.get_device_capability() if device == "cuda" else None
    for name in dtypes:
        product = large_matmul(matmul_dtype(getattr(torch, name), capability), size, device)
        ceilings[name] = 2 * size**3 / _best_seconds(product, device)
    return ceilings


def matmul_dtype(dtype: torch.dtype, capability: tuple[int, int] | None) -> torch.dtype:
    """The dtype whose matmul is the ceiling for `dtype`, on a GPU of this capability or else on a CPU."""
    if capability is None:
        # A CPU may only emulate the short types.
        return dtype if dtype == torch.float64 else torch.float32
    if dtype.is_floating_point and dtype.itemsize == 1:
        # All 8-bit floats run at one rate, and the libraries multiply only some.
        return torch.float8_e4m3fn if capability >= _FIRST_WITH_FP8 else torch.float16
    return dtype if dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int8) else torch.float32


def large_matmul(dtype: torch.dtype, size: int, device: str) -> Callable[[], torch.Tensor]:
    matrix = torch.randn(size, size, device=device).to(dtype)
    # The 8-bit tensor cores take their right operand in columns.
    if dtype == torch.int8:
        return lambda: torch._int_mm(matrix, matrix.t())
    if dtype == torch.float8_e4m3fn:
        one = torch.ones((), device=device)
        return lambda: torch._scaled_mm(matrix, matrix.t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return lambda: matrix @ matrix


def _best_seconds(work: Callable[[], object], device: str) -> float:
    def seconds() -> float:
        if device == "cpu":
            started = time.perf_counter_ns()
            work()
            return (time.perf_counter_ns() - started) * 1e-9
        return device_seconds(work, restore=lambda: None)

    return min(seconds() for _ in range(_TIMES))
