"""The GPU as NVML sees it. Nothing here changes a setting."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import pynvml

# Not TMPDIR, which each job on a runner may have to itself.
_LOCKS = "/tmp"
_THROTTLES = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power brake",
}


@dataclass(frozen=True)
class Gpu:
    handle: Any
    uuid: str
    name: str

    @contextmanager
    def locked(self, announce: Callable[[str], None]) -> Iterator[None]:
        """Keep other gates off this GPU. The kernel lets go of the lock however the process ends."""
        path = Path(os.environ.get("KERNELWATCH_LOCK_DIR") or _LOCKS, f"kernelwatch-{self.uuid}.lock")
        # In a shared folder, another user's file may be opened for reading, but not with a flag to create it.
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.chmod(0o644)
        with path.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                announce(f"waiting for another gate to finish with {self.uuid}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def describe(self) -> dict[str, str]:
        """Its fields in a machine's description."""
        fields = {"gpu": self.name, "gpu_ram": "0"}
        with suppress(pynvml.NVMLError):  # A GPU that shares the host's memory does not tell.
            fields["driver"] = str(pynvml.nvmlSystemGetDriverVersion())
            fields["gpu_ram"] = str(pynvml.nvmlDeviceGetMemoryInfo(self.handle).total)
        return fields

    def disturbances(self, ours: Collection[int]) -> list[str]:
        """What may be swaying timings just now. `ours` are the process groups of the gate's workers."""
        notes = []
        with suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)
            notes += [f"the GPU was throttled by {cause}" for bit, cause in _THROTTLES.items() if reasons & bit]
        with suppress(pynvml.NVMLError):
            pids = [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)]
            known = sum(_group(pid) in ours for pid in pids)
            # In a container NVML gives the host's numbers, so ours can only be counted, not recognised.
            if len(pids) > (known or len(ours)):
                notes.append("another process was using the GPU")
        return notes


def visible_gpu() -> Gpu | None:
    """The one that CUDA will call device 0."""
    return find_gpu(os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip())


def visible_devices() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES that are GPUs. Without that variable, the number of each."""
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA too stops at the first entry that is none.
        return list(takewhile(find_gpu, dict.fromkeys(entry.strip() for entry in given.split(","))))
    return all_devices()


def all_devices() -> list[str]:
    """The number of each of this machine's GPUs, visible or not."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return list(filter(find_gpu, map(str, range(pynvml.nvmlDeviceGetCount()))))
    return []


def find_gpu(device: str) -> Gpu | None:
    """`device` is an entry of CUDA_VISIBLE_DEVICES."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if device.startswith("MIG-"):
            handle = pynvml.nvmlDeviceGetHandleByUUID(device)
            return Gpu(handle, device.replace("/", "-"), pynvml.nvmlDeviceGetName(handle))
        for index in range(pynvml.nvmlDeviceGetCount()):
            # A job may be refused the devices that are not its own.
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                if device == str(index) or (device.startswith("GPU-") and uuid.startswith(device)):
                    return Gpu(handle, uuid, pynvml.nvmlDeviceGetName(handle))
    return None


def _group(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid) if pid else None
    return None
