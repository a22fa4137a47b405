"""The machine that code is generated for."""

from dataclasses import dataclass
from typing import Any

import torch

from solder.errors import CompileError

HOPPER = 90
"""The first capability with TMA and PDL."""
# SM count and shared memory per program of each architecture's flagship, for when no card is at hand.
_FLAGSHIPS = {80: (108, 166_912), 86: (84, 101_376), 89: (142, 101_376), 90: (132, 232_448), 100: (148, 232_448)}
# Fixed, so that the order of a sum, and with it the result, does not depend on the number of threads.
_CPU_PROCESSORS = 16


@dataclass(frozen=True)
class Target:
    language: str
    """`cpp` or `triton`"""
    device: torch.device
    """Where the tensors are. Triton runs in its interpreter unless this is a GPU."""
    processors: int
    """A GPU's SMs."""
    capability: int = 0
    shared_memory: int = 0
    tf32: bool = False

    @property
    def has_fp8(self) -> bool:
        """Triton has no e4m3 type before sm_89."""
        return self.language == "cpp" or self.capability >= 89


def _allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def named_target(arch: str, device: torch.device) -> Target:
    if arch == "cpu":
        return Target("cpp", device, _CPU_PROCESSORS)
    capabilities = {f"sm_{capability}": capability for capability in _FLAGSHIPS}
    if arch not in capabilities:
        raise CompileError(f"unknown arch {arch!r}; choose cpu or one of {', '.join(capabilities)}")
    capability = capabilities[arch]
    processors, shared_memory = _FLAGSHIPS[capability]
    return Target("triton", device, processors, capability, shared_memory, _allows_tf32())


def device_target(device: torch.device, language: str | None) -> Target:
    if device.type == "cpu":
        return named_target("sm_90" if language == "triton" else "cpu", device)
    if device.type != "cuda":
        raise CompileError(f"solder compiles for CPU and CUDA tensors, not for {device.type}")
    if language == "cpp":
        raise CompileError(f"target 'cpp' needs CPU tensors, but the program runs on {device}")
    card: Any = torch.cuda.get_device_properties(device)
    capability = card.major * 10 + card.minor
    return Target(
        "triton", device, card.multi_processor_count, capability, card.shared_memory_per_block_optin, _allows_tf32()
    )
