"""What a matmul's heuristics are given, and what they propose."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from solder.target import Target
from solder.template.registry import ATEN, TILED, Registry

CUBLASLT = "cublaslt"
OPERATIONS = ("mm", "addmm", "bmm", "baddbmm", "mm_plus_mm", "int_mm", "scaled_mm", "grouped_mm")


class Repeated(NamedTuple):
    """What a prologue loads for a group of words, such as a scale."""

    lines: int
    k: int
    itemsize: int


class PrologueWork(NamedTuple):
    """An operand that the kernel can compute itself. Its *lines* are the left one's rows or the right one's columns."""

    side: int
    """0 for the left operand, 1 for the right."""
    line_phases: int
    k_phases: int
    """How many elements a packed word holds, across the lines or along K."""
    word_bytes: int
    other_varies: bool
    """The number of the other operand's lines is dynamic."""
    aligned: bool
    repeated: tuple[Repeated, ...]
    operations: float
    """For each element."""
    looks_up: bool
    masks_tail: bool
    """It must be zeroed where a block reaches past the end of K, which is slow."""
    copies_other: bool
    read_bytes: int
    unfused_bytes: int
    """What separate kernels move to store it."""
    unfused_operations: int
    unfused_kernels: int

    def oriented(self, m: int, n: int) -> tuple[int, int]:
        """The extent along its own lines and along the other operand's. Given those, it gives `m` and `n`."""
        return (n, m) if self.side else (m, n)


@dataclass(frozen=True)
class Problem:
    """What a heuristic may know. Dynamic sizes appear as their hints."""

    op: str
    batch: int
    """For `grouped_mm`, the groups among which the `m` rows are divided."""
    m: int
    n: int
    k: int
    """The length of the sum, over all products."""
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
    products: int = 1
    """How many products are added up, as in `a @ b + c @ d`."""
    prologue: PrologueWork | None = None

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
    prologue: bool = False
    """The kernel computes the operand that `Problem.prologue` describes. Its sides then count packed words."""

    def stage_bytes(self, dtype: torch.dtype) -> int:
        """The shared memory that one stage's operands take."""
        return (self.m + self.n) * self.k * dtype.itemsize

    def prologue_stage_bytes(self, work: PrologueWork) -> int:
        lines, across = work.oriented(self.m, self.n)
        return (lines * work.word_bytes + across * work.k_phases * 2) * self.k


REGISTRY: Registry[Problem, Config] = Registry((ATEN, CUBLASLT, TILED), OPERATIONS)
matmul_heuristic = REGISTRY.register
