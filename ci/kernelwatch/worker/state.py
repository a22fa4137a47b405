"""The settings of a whole process, which one kernel benchmark would otherwise pass on to the next."""

from __future__ import annotations

import os

import torch
from torch._C._dynamo.guards import GlobalStateGuard

# Any use of torch.compile or CUDA may set these, and they change no kernel.
_HARMLESS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_MODULE_LOADING")


class ProcessState:
    """Even a compiler can change it: Inductor points Triton at torch's own `ptxas`, for every later kernel."""

    def __init__(self) -> None:
        # Grad mode, autocast, matmul precision, determinism, the default dtype and the number of threads.
        self._guard = GlobalStateGuard()
        self._others = _others()

    def has_changed(self) -> bool:
        return not self._guard.check() or _others() != self._others


def _others() -> object:
    variables = {name: value for name, value in os.environ.items() if name not in _HARMLESS}
    cudnn = torch.backends.cudnn
    return variables, torch.get_default_device(), cudnn.enabled, cudnn.benchmark, cudnn.deterministic
