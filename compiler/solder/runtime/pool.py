"""Allocates large CPU buffers from the caching allocator in `pool.h`."""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from solder.frontend.torch_private import empty_on_cpu
from solder.runtime.cpp import load, read_headers

MIN_BYTES = 1 << 19
"""Below this, malloc mostly has the memory at hand, and its tensors are quicker to make."""


@cache
def _library() -> ctypes.CDLL:
    root = Path(torch.__file__).parent
    flags = ["-O1", "-std=c++20", "-shared", "-fPIC", "-pthread", f"-I{root / 'include'}", f"-L{root / 'lib'}", "-lc10"]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
    # The version makes it a cache entry of its own for each torch.
    library = load(f"// torch {torch.__version__}\n{read_headers('pool.h')}", flags)
    library.solder_allocator.restype = library.solder_idle_bytes.restype = ctypes.c_size_t
    return library


@cache
def _allocator() -> int:
    return int(_library().solder_allocator())


def idle_bytes() -> int:
    return int(_library().solder_idle_bytes())


def empty(elements: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An ordinary tensor, whose storage has that many elements and can be resized."""
    if elements * dtype.itemsize < MIN_BYTES or 0 in shape:
        small: Tensor = empty_on_cpu(shape, strides, dtype)
        return small
    storage = torch.UntypedStorage(elements * dtype.itemsize, allocator=_allocator())
    large: Tensor = empty_on_cpu((0,), (1,), dtype).set_(storage, 0, shape, strides)
    return large
