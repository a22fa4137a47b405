"""What a run finds, and how results are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

OURS, INDUCTOR, TUNED = "solder", "inductor", "inductor:max-autotune-no-cudagraphs"
# As a share of the norm. Eager rounds to bfloat16 after every operator, and the compilers do not.
_TOLERANCE = 0.05


@dataclass
class Result:
    """Of one case. Each mapping is by contender, and has only those that gave the right result."""

    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, list[tuple[str, int, float]]] = field(default_factory=dict)
    """The name, launches and seconds of each, from a profile."""
    count: int = 1
    moved: int = 0
    floor: float = 0
    has_backward: bool = False
    peak: dict[str, float] = field(default_factory=dict)
    cold: dict[str, float] = field(default_factory=dict)
    warm: dict[str, float] = field(default_factory=dict)

    @property
    def kernel_seconds(self) -> dict[str, float]:
        return {contender: sum(seconds for _, _, seconds in found) for contender, found in self.kernels.items()}


def compiled(function: Callable[..., Any], contender: str) -> Callable[..., Any]:
    """`contender` is `eager`, or a backend and perhaps a mode."""
    backend, _, mode = contender.partition(":")
    return (
        function if backend == "eager" else torch.compile(function, backend=backend, mode=mode or None, dynamic=False)
    )


def require_close(got: Sequence[Tensor], want: Sequence[Tensor], is_random: bool) -> None:
    """With dropout every contender draws its own numbers, so only the norms of large results can agree."""
    if [one.shape for one in got] != [one.shape for one in want]:
        raise ValueError("the results' shapes are not eager's")
    for position, pair in enumerate(zip(got, want, strict=True)):
        ours, theirs = (one.detach().float().nan_to_num(1e9).clamp(-1e9, 1e9) for one in pair)
        if is_random and theirs.numel() < 10_000:
            continue
        distance = (ours.norm() - theirs.norm()).abs() if is_random else (ours - theirs).norm()
        if distance > _TOLERANCE * theirs.norm():
            raise ValueError(f"result {position} is {distance / theirs.norm():.1%} from eager's")


def random_state(device: str) -> list[int]:
    return (torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()).tolist()


def profile_kernels(work: Callable[[], object], calls: int = 1) -> list[tuple[str, int, float]]:
    with profile(activities=[ProfilerActivity.CUDA]) as found:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
    events = found.key_averages()
    kernels = [(event.key[:90], event.count // calls, event.device_time_total * 1e-6 / calls) for event in events]
    return sorted((kernel for kernel in kernels if kernel[2]), key=lambda kernel: -kernel[2])
