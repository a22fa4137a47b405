"""A stand-in for NVML, for a process that has this folder on its path. GPU_MODELS lists the GPUs."""

import os
from types import SimpleNamespace

_MODELS = os.environ["GPU_MODELS"].split(",")


class NVMLError(Exception):
    pass


globals().update(
    nvmlInit=lambda: None,
    nvmlSystemGetDriverVersion=lambda: "1.0",
    nvmlDeviceGetCount=lambda: len(_MODELS),
    nvmlDeviceGetHandleByIndex=lambda index: index,
    nvmlDeviceGetUUID=lambda index: f"GPU-{index}",
    nvmlDeviceGetName=_MODELS.__getitem__,
    nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(total=1 << 30),
    nvmlDeviceGetCurrentClocksThrottleReasons=lambda _: 0,
    nvmlDeviceGetComputeRunningProcesses=lambda _: [],
)
