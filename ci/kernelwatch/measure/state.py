"""The settings of a whole process, which one kernel benchmark would otherwise pass on to the next."""

import os
import sys
from collections.abc import Iterator

import torch
from torch._C._dynamo.guards import GlobalStateGuard
from torch.utils._config_module import ConfigModule

from kernelwatch.portable.children import PACKAGES_VARIABLE

# Any use of torch.compile or CUDA may set these, and they change no kernel.
_HARMLESS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_MODULE_LOADING")
# A global of any other type is more often a cache than a setting.
_SCALARS = (bool, int, float, str, type(None))


class ProcessState:
    """Even a compiler can change it: Inductor points Triton at torch's own `ptxas`, for every later kernel."""

    def __init__(self, suite: str) -> None:
        self._packages = {suite, *os.environ.get(PACKAGES_VARIABLE, "").split()}
        # Grad mode, autocast, the default dtype and the number of threads.
        self._guard = GlobalStateGuard()
        self._variables, self._settings = _variables(), self._read_settings()

    def has_changed(self) -> bool:
        """A module that was imported since is no change."""
        now = self._read_settings()
        is_set = any(now.get(name) != value for name, value in self._settings.items())
        return is_set or not self._guard.check() or _variables() != self._variables

    def _read_settings(self) -> dict[str, object]:
        settings = dict(_torch_flags())
        for name, module in list(sys.modules.items()):
            if issubclass(type(module), ConfigModule):
                settings[name] = module.get_config_copy()
            elif name.partition(".")[0] in self._packages:
                members = getattr(module, "__dict__", {}).items()
                settings |= {f"{name}.{key}": repr(value) for key, value in members if type(value) in _SCALARS}
        return settings


def forget_compiled() -> None:
    """Dynamo would give dynamic shapes to a function that an earlier benchmark called at another size."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HARMLESS}


def _torch_flags() -> Iterator[tuple[str, object]]:
    yield "default device", torch.get_default_device()
    yield "anomaly mode", torch.is_anomaly_enabled()
    stance = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    yield "compiler's stance", getattr(stance, "stance", "default")
    # What `torch.backends` sets. Each release adds some, so they are found by their getters and setters.
    for name in dir(torch._C):
        has_setter = name.endswith("_sdp_enabled") or hasattr(torch._C, name.replace("_get_", "_set_", 1))
        if name.startswith("_get_") and has_setter:
            try:
                yield name, repr(getattr(torch._C, name)())
            except Exception as error:  # It needs an argument, or a newer way to set it has been used.
                yield name, type(error)
