"""The device that benchmarks run on, and a description of the machine around it."""

import json
import os
import platform
import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from kernelwatch.portable.device_count import patch_device_count

# Makes torch ask NVML whether there is a GPU. Asking CUDA would make the process unfit to fork.
FORK_SAFE_ENVIRONMENT = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
GPU_VARIABLE = "KERNELWATCH_GPU"
"""Holds, as JSON, the fields of the GPU that a task was given. Its suite may use that without torch."""
DESCRIPTION_VARIABLE = "KERNELWATCH_MACHINE"
"""Holds, as JSON, the description that the asv plugin is to use in place of its own."""


def active_device() -> str:
    """`cuda` where torch can see a GPU, else `cpu`. Safe before a fork."""
    import torch

    patch_device_count(torch.cuda)
    return "cuda" if torch.cuda.device_count() else "cpu"


def active_arch() -> str:
    """Such as `sm_90`, or `cpu`. Not safe before a fork."""
    import torch

    return "cpu" if active_device() == "cpu" else "sm_{}{}".format(*torch.cuda.get_device_capability())


def describe_machine() -> dict[str, str]:
    """asv's machine fields and the GPU toolchain, as they are now. Not safe before a fork.

    The name is that of the hardware that is timed, so equal runners share a series and a CPU run never joins a GPU's.
    """
    description = describe_host() | {"cuda": "none", "torch": "none", "triton": _installed_version("triton")}
    description |= json.loads(os.environ.get(GPU_VARIABLE, "{}"))
    description |= _describe_torch() if find_spec("torch") else {}
    return {"machine": machine_name(description), **description}


def machine_name(description: dict[str, str]) -> str:
    gpu = description["gpu"]
    hardware = f"{description['cpu']} {description['num_cpu']} cores" if gpu == "none" else gpu
    return "-".join(re.findall(r"[A-Za-z0-9.]+", re.sub(r"\((R|TM)\)", "", hardware)))


def _describe_torch() -> dict[str, str]:
    import torch

    description = {"torch": str(torch.__version__)}
    if active_device() == "cuda":
        gpu = torch.cuda.get_device_properties()
        description |= {"gpu": gpu.name, "gpu_ram": str(gpu.total_memory)}
        description |= {"driver": _driver_version(), "cuda": str(torch.version.cuda)}
    return description


def describe_host() -> dict[str, str]:
    """A machine without its GPU."""
    return {
        "os": f"{platform.system()} {platform.release()}",
        "arch": platform.machine(),
        "cpu": _cpu_model(),
        "num_cpu": str(_usable_cores()),
        "ram": str(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")),
        **dict.fromkeys(["gpu", "gpu_ram", "driver"], "none"),
    }


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*:\s*(.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return model[1].strip() if model else platform.processor() or platform.machine()


def _installed_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "none"


def _driver_version() -> str:
    try:
        import pynvml

        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except Exception:  # A project's own environment may lack the module, and with it the class of its errors.
        return "unknown"
