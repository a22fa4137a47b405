"""Lets torch count GPUs without starting CUDA, which would leave the process unfit to fork.

torch asks NVML, but turns to CUDA if NVML fails or CUDA_VISIBLE_DEVICES names a MIG instance. Even importing
`torch._dynamo` counts the GPUs, so avoiding the call is not enough.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from typing import Any

_ASK_CUDA = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
if cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0:
    print(count.value)
"""


def patch_device_count(cuda: Any) -> None:
    """`cuda` is `torch.cuda`. Where NVML has no answer, a process of its own then asks CUDA."""
    ask_nvml = getattr(cuda, "_device_count_nvml", None)
    if ask_nvml is None or ask_nvml.__module__ == __name__:
        return

    def count() -> int:
        found: int = ask_nvml()
        return found if found >= 0 else _ask_cuda(os.environ.get("CUDA_VISIBLE_DEVICES"))

    cuda._device_count_nvml = count


@functools.lru_cache(maxsize=None)
def _ask_cuda(_visible_devices: str | None) -> int:
    """The argument is the cache's key. Without a driver the process prints nothing."""
    done = subprocess.run([sys.executable, "-S", "-c", _ASK_CUDA], stdin=subprocess.DEVNULL, capture_output=True)
    return int(done.stdout or 0)
