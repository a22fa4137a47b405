"""What a plain benchmark takes of the machine, by which the gate knows how many processes can set it up at once."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any


def started_cuda() -> Any:
    """`torch.cuda`, if this process has used it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def open_files() -> set[str]:
    """With sockets and pipes, whichever library holds them, but without the GPU's devices."""
    found = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return {name for name in found if not name.startswith("/dev/nvidia")}


def host_bytes() -> int:
    """The most that this process has held. `getrusage` would count what its parent held before an `exec`."""
    with open("/proc/self/status") as status:
        figures = dict(line.split()[:2] for line in status if line.startswith("Vm"))
    return 1024 * int(figures.get("VmHWM:") or figures["VmRSS:"])
