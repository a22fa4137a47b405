"""The heuristics that propose matmul candidates, keyed by (template, device, operation)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from solder.target import Target

ATEN, CUBLASLT, TILED = TEMPLATES = "aten", "cublaslt", "tiled"
DEVICES = ("cpu", "cuda")
OPERATIONS = ("mm", "addmm", "bmm", "baddbmm", "mm_plus_mm", "int_mm", "scaled_mm")


@dataclass(frozen=True)
class Problem:
    """What a heuristic may know. Dynamic sizes appear as their hints."""

    op: str
    batch: int
    m: int
    n: int
    k: int
    """The length of the sum, over both products if there are two."""
    dtype: torch.dtype
    aligned: bool
    """Each operand is contiguous along one dimension, in rows that start at multiples of 16 bytes."""
    right_transposed: bool
    """The right operand is contiguous along the sum, as a linear layer's weight is."""
    target: Target
    row_bias: bool = False
    """There is a bias, and its stride from row to row is 0."""
    tuning: bool = False
    repacked_bytes: int = 0
    """The size of the operands that a tile with `tma` would first have to copy."""
    vector_bias: bool = False
    """The bias is a vector that is not scaled, which ATen adds at no cost."""

    @property
    def device(self) -> str:
        return "cuda" if self.target.language == "triton" else "cpu"

    @property
    def uses_tensor_cores(self) -> bool:
        return self.dtype != torch.float32 or self.target.tf32


@dataclass(frozen=True)
class Config:
    """How the `tiled` kernel is built. `aten` and `cublaslt` take the default."""

    m: int = 1
    n: int = 1
    k: int = 1
    warps: int = 1
    stages: int = 1
    splits: int = 1
    """Split-K: K is cut into this many parts, which a second kernel adds up."""
    tma: bool = False
    """Tiles are moved by TMA. Operands that it cannot read are first repacked into aligned rows."""
    persistent: bool = False
    """One program for each SM loops over tiles, and loads the next during each epilogue."""

    def stage_bytes(self, dtype: torch.dtype) -> int:
        """The shared memory that one stage's operands take."""
        return (self.m + self.n) * self.k * dtype.itemsize


@dataclass(frozen=True)
class Candidate:
    template: str
    config: Config


Heuristic = Callable[[Problem, torch.dtype], Sequence[Config]]
"""A pure function from the problem and the output's dtype."""


@dataclass
class Registry:
    _entries: dict[tuple[str, str | None, str | None], Heuristic] = field(default_factory=dict)

    def register(
        self, template: str, device: str | None = None, op: str | None = None
    ) -> Callable[[Heuristic], Heuristic]:
        """A decorator for a heuristic, which replaces any with the same key. None matches any device or operation."""
        _require_one_of(TEMPLATES, "template", template)
        if device is not None:
            _require_one_of(DEVICES, "device", device)
        if op is not None:
            _require_one_of(OPERATIONS, "op", op)

        def add(heuristic: Heuristic) -> Heuristic:
            self._entries[template, device, op] = heuristic
            return heuristic

        return add

    def lookup(self, template: str, device: str, op: str) -> Heuristic | None:
        """The most specific entry. An operation says more than a device does."""
        keys = [(template, device, op), (template, None, op), (template, device, None), (template, None, None)]
        return next((self._entries[key] for key in keys if key in self._entries), None)

    def candidates(self, problem: Problem, out_dtype: torch.dtype) -> list[Candidate]:
        return [
            Candidate(template, config)
            for template in dict.fromkeys(key[0] for key in self._entries)
            if (heuristic := self.lookup(template, problem.device, problem.op))
            for config in heuristic(problem, out_dtype)
        ]


def _require_one_of(known: Sequence[str], kind: str, name: str) -> None:
    if name not in known:
        raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")


REGISTRY = Registry()
matmul_heuristic = REGISTRY.register
