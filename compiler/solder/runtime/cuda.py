"""Loads and launches machine code through CUDA's driver.

Triton's own launcher is C that is built on first use, and asks the driver about every pointer on every launch.
"""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import addressof, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

_REGISTERS, _MAX_SHARED_MEMORY = 4, 8  # CUfunction_attribute
_PROGRAMMATIC_STREAM_SERIALIZATION = 6  # The CUlaunchAttributeID of PDL.
_UNSIGNED = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType by size. A copy needs to know no more.
_L2_LINES_OF_128_BYTES = 2
_CONFIG = "I28sQ16s"  # CUlaunchConfig: the grid's width, the other dimensions, the stream, the attributes.
_TENSOR_MAP_BYTES = 128


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _raise(function: str, status: int) -> None:
    text = c_char_p()
    _driver().cuGetErrorString(status, byref(text))
    raise RuntimeError(f"CUDA error in {function}: {(text.value or b'unknown').decode()}")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        _raise(function, status)


def enter_context(device: int) -> None:
    """Give this thread a CUDA context. An autograd thread has none until it first uses CUDA."""
    context, handle = c_void_p(), c_int()
    _call("cuCtxGetCurrent", byref(context))
    if not context:
        _call("cuDeviceGet", byref(handle), device)
        _call("cuDevicePrimaryCtxRetain", byref(context), handle)
        _call("cuCtxSetCurrent", context)


def load(cubin: bytes, name: str, shared_memory: int) -> tuple[int, int]:
    """The function's handle and its registers. It is never unloaded, as a CUDA graph may hold it."""
    module, function, registers = c_void_p(), c_void_p(), c_int()
    _call("cuModuleLoadData", byref(module), cubin)
    _call("cuModuleGetFunction", byref(function), module, name.encode())
    _call("cuFuncSetAttribute", function, _MAX_SHARED_MEMORY, shared_memory)
    _call("cuFuncGetAttribute", byref(registers), _REGISTERS, function)
    return function.value or 0, registers.value


def _aligned_memory(size: int) -> Any:
    spare = (ctypes.c_char * (size + _TENSOR_MAP_BYTES))()
    return (ctypes.c_char * size).from_buffer(spare, -addressof(spare) % _TENSOR_MAP_BYTES)


class Launcher:
    """A launch's settings and arguments in one piece of memory, which is filled anew each time. For one thread."""

    def __init__(self, function: int, formats: Sequence[str], threads: int, shared_memory: int, pdl: bool) -> None:
        """`formats` has a `struct` format for each argument. With `pdl`, the kernel must wait for the previous one."""
        sizes = [struct.calcsize(f"<{one}") for one in (_CONFIG, *formats)]
        self._memory = _aligned_memory(sum(sizes) + 8)
        self._attribute = (c_uint64 * 9)(_PROGRAMMATIC_STREAM_SERIALIZATION, 1)
        start = addressof(self._memory)
        # Triton adds two pointers to scratch memory, which these kernels leave null.
        *arguments, null = (start + offset for offset in accumulate(sizes))
        pointers = [*arguments, null, null]
        self._arguments = c_void_p(start), c_void_p(function), (c_void_p * len(pointers))(*pointers), None
        self._dimensions = struct.pack("<6I", 1, 1, threads, 1, 1, shared_memory)
        self._attributes = struct.pack("<QI", addressof(self._attribute), 1 if pdl else 0)  # An array and its length.
        self._fill = struct.Struct(f"<{_CONFIG}{''.join(formats)}").pack_into
        self._launch = _driver().cuLaunchKernelEx

    def __call__(self, programs: int, stream: int, values: Sequence[int | bytes]) -> None:
        self._fill(self._memory, 0, programs, self._dimensions, stream, self._attributes, *values)
        if status := self._launch(*self._arguments):
            _raise("cuLaunchKernelEx", status)


class TensorMapFormat(NamedTuple):
    """How a kernel moves blocks of a tensor by TMA."""

    itemsize: int
    block: tuple[int, ...]
    swizzle: int

    @property
    def formats(self) -> list[str]:
        """The `struct` formats of what `tensor_map` returns."""
        return [f"{_TENSOR_MAP_BYTES}s", *("i" for _ in self.block), *("q" for _ in self.block)]


@lru_cache(maxsize=1 << 12)
def tensor_map(tma: TensorMapFormat, address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Any, ...]:
    """A tensor descriptor's arguments: CUtensorMap, shape, strides. The driver lists dimensions innermost first."""
    rank, encoded = len(shape), _aligned_memory(_TENSOR_MAP_BYTES)
    _call(
        "cuTensorMapEncodeTiled",
        encoded,
        _UNSIGNED[tma.itemsize],
        rank,
        c_void_p(address),
        (c_uint64 * rank)(*shape[::-1]),
        (c_uint64 * rank)(*(stride * tma.itemsize for stride in strides[-2::-1])),
        (c_uint32 * rank)(*tma.block[::-1]),
        (c_uint32 * rank)(*[1] * rank),
        0,
        tma.swizzle,
        _L2_LINES_OF_128_BYTES,
        0,
    )
    return encoded.raw, *shape, *strides
