"""What a matmul's heuristics are given, and what they propose."""

from dataclasses import dataclass

import torch

from solder.target import Target
from solder.template.registry import ATEN, TILED, Registry

CUBLASLT = "cublaslt"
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


REGISTRY: Registry[Problem, Config] = Registry((ATEN, CUBLASLT, TILED), OPERATIONS)
matmul_heuristic = REGISTRY.register
