"""The settings of a whole process, which one kernel benchmark would otherwise pass on to the next."""

import os
import sys
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch._C._dynamo.guards import GlobalStateGuard
from torch.utils._config_module import ConfigModule

from kernelwatch.measure.reachable import Reachable
from kernelwatch.portable.children import PACKAGES_VARIABLE

# Any use of torch.compile or CUDA may set these, and they change no kernel.
_HARMLESS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_MODULE_LOADING")
_ATTENTION_ORDER = "_get_sdp_priority_order"
_CUDNN_FIRST = [3, 1, 2, 0]


class ProcessState:
    """Even a compiler can change it: Inductor points Triton at torch's own `ptxas`, for every later kernel."""

    _unchanged: ClassVar[dict[str, Reachable]] = {}
    """By suite: the objects that were last found as they had been, which spares the next state its walk."""

    def __init__(self, suite: str) -> None:
        self._suite = suite
        # kernelwatch may be part of the project, and its timers keep state of their own.
        packages = {suite, *os.environ.get(PACKAGES_VARIABLE, "").split()} - {"kernelwatch"}
        self._objects = self._unchanged.pop(suite) if suite in self._unchanged else Reachable(packages)
        # Grad mode, autocast, the default dtype and the number of threads.
        self._guard = GlobalStateGuard()
        self._variables, self._settings = _variables(), _settings()

    def has_changed(self) -> bool:
        now = _settings()
        if _has_put_cudnn_first():
            now[_ATTENTION_ORDER] = self._settings[_ATTENTION_ORDER]
        is_set = any(now.get(name) != value for name, value in self._settings.items())
        if is_set or not self._guard.check() or _variables() != self._variables or self._objects.has_changed():
            return True
        self._unchanged[self._suite] = self._objects
        return False


def forget_compiled() -> None:
    """Dynamo would give dynamic shapes to a function that an earlier benchmark called at another size."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def _has_put_cudnn_first() -> bool:
    """torch itself does so at a process's first attention on Hopper and Blackwell, as it would in the next process."""
    order: list[int] = getattr(torch._C, _ATTENTION_ORDER, list)()
    is_first = order[: len(_CUDNN_FIRST)] == _CUDNN_FIRST
    return is_first and torch.cuda.is_initialized() and torch.cuda.get_device_capability()[0] in (9, 10)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HARMLESS}


def _settings() -> dict[str, object]:
    configs = {name: module for name, module in list(sys.modules.items()) if issubclass(type(module), ConfigModule)}
    return dict(_torch_flags()) | {name: module.get_config_copy() for name, module in configs.items()}


def _torch_flags() -> Iterator[tuple[str, object]]:
    yield "default device", torch.get_default_device()
    yield "anomaly mode", torch.is_anomaly_enabled()
    yield "einsum's order", (torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy)
    yield "denormals are flushed", sys.float_info.min / 2 == 0
    stance = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    yield "compiler's stance", getattr(stance, "stance", "default")
    # What `torch.backends` sets. Each release adds some, so they are found by their getters and setters.
    for name in dir(torch._C):
        if not name.startswith("_get_"):
            continue
        if name.endswith("_sdp_enabled") or hasattr(torch._C, name.replace("_get_", "_set_", 1)):
            try:
                yield name, repr(getattr(torch._C, name)())
            except Exception as error:  # It needs an argument, or a newer way to set it has been used.
                yield name, type(error)
