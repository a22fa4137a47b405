"""Patches each timer as its module is imported. `portable/startup/sitecustomize.py` calls this in every Python."""

from __future__ import annotations

from typing import Any

from kernelwatch.portable.hooks import when_imported

SOCKET_VARIABLE = "KERNELWATCH_TIMINGS"
"""Names the socket at which a worker waits for the script's timings. Without it nothing is patched."""
TREE_VARIABLE = "KERNELWATCH_TREE"
"""Names the copy of the repository that the script runs in."""
PYTEST_PLUGIN = "kernelwatch.worker.live.pytest_plugin"


def install() -> None:
    when_imported("triton.testing", _patch_triton)
    when_imported("torch.utils.benchmark.utils.timer", _patch_timer)
    when_imported("torch.cuda", _patch_cuda)


def _patch_triton(module: Any) -> None:
    from kernelwatch.worker.live.triton_testing import patch

    patch(module)


def _patch_timer(module: Any) -> None:
    from kernelwatch.worker.live.torch_timer import patch

    patch(module)


def _patch_cuda(module: Any) -> None:
    from kernelwatch.worker.live.session import wait_for_device

    module._lazy_call(wait_for_device)
