"""The built-in heuristics, and what any heuristic's tiles must obey."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from solder.ir.dtypes import FP8
from solder.matmul.registry import ATEN, CUBLASLT, REGISTRY, TILED, Config, Problem
from solder.schedule.loops import power_of_two_above
from solder.target import HOPPER

_SMALLEST_DOT = 16
_FIRST_WITH_FP8 = 89
_PORTABLE_TILES = (
    Config(128, 256, 64, 8, 3),
    Config(128, 128, 64, 4, 3),
    Config(128, 128, 64, 8, 3),
    Config(128, 64, 64, 4, 4),
    Config(64, 128, 64, 4, 4),
    Config(64, 64, 64, 4, 4),
    Config(64, 64, 128, 4, 4),
    Config(64, 32, 128, 4, 5),
    Config(32, 32, 256, 4, 4),
    Config(16, 32, 256, 2, 5),
)
_HOPPER_TILES = (
    Config(128, 256, 64, 8, 4, tma=True, persistent=True),
    Config(128, 128, 64, 4, 5, tma=True, persistent=True),
    Config(128, 128, 64, 4, 3, tma=True),
    Config(128, 64, 64, 4, 4, tma=True),
    Config(64, 128, 64, 4, 4, tma=True),
    Config(64, 64, 128, 4, 4, tma=True),
)
_LEAST_STEPS_IN_A_PART = 4
_MOST_PARTS_TO_BALANCE = 4


@REGISTRY.register(ATEN)
def library(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    return [Config()]


@REGISTRY.register(CUBLASLT, "cuda", "addmm")
def bias_in_epilogue(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """Given the bias as a vector, ATen takes cuBLASLt's fused kernels. Only a race tells whether they are faster."""
    return [Config()] if problem.row_bias and problem.tuning else []


@REGISTRY.register(TILED, "cpu")
def cpu_lanes(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """The vector loop runs along the right operand's memory."""
    return [Config(k=32) if problem.right_transposed else Config(n=64)]


@REGISTRY.register(TILED, "cuda")
def gpu_tiles(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """The stock tiles, cut down to the problem and to the card's shared memory."""
    if problem.dtype in FP8 and problem.target.capability < _FIRST_WITH_FP8:
        return []
    scalar = problem.dtype == torch.float32 and not problem.target.tf32
    tma = problem.target.capability >= HOPPER and not scalar
    # Hopper transposes only 16-bit operands at a bearable cost, so others are always copied.
    transposes = tma and problem.aligned and problem.repacked_bytes
    stock = _HOPPER_TILES * tma + _PORTABLE_TILES * (not transposes)
    tiles = [fitted for tile in stock if (fitted := _fitted(tile, problem, out_dtype, scalar))]
    return list(dict.fromkeys(way for tile in tiles for way in _ways_to_fill(tile, problem)))


def _fitted(tile: Config, problem: Problem, out_dtype: torch.dtype, scalar: bool) -> Config | None:
    # Unaligned operands, and fp32 without TF32, pass through registers and leave fewer for the accumulator.
    most_per_thread = 32 if scalar else 128 if problem.aligned or tile.tma else 64
    if problem.dtype in FP8:  # Each step's sum has an accumulator of its own.
        most_per_thread = 64
    sides = (tile.m, problem.m), (tile.n, problem.n), (tile.k * 2 // problem.dtype.itemsize, problem.k)
    m, n, k = (max(min(block, power_of_two_above(size)), _SMALLEST_DOT) for block, size in sides)
    k = max(k, _least_depth(problem))
    stages = min(tile.stages, problem.target.shared_memory // Config(m, n, k).stage_bytes(problem.dtype))
    fits = stages >= 2 and m * n * out_dtype.itemsize <= problem.target.shared_memory
    if not fits or m * n > most_per_thread * 32 * tile.warps:
        return None
    warps = 8 if m * n > 8192 else min(max(m * n // 256, 1), 4)
    return replace(tile, m=m, n=n, k=k, warps=min(tile.warps, warps), stages=stages)


def _ways_to_fill(tile: Config, problem: Problem) -> list[Config]:
    """The sum may be split, if that leaves fewer multiprocessors idle. With more tiles than those, one may persist."""
    processors = problem.target.processors
    tiles = max(problem.batch * math.ceil(problem.m / tile.m) * math.ceil(problem.n / tile.n), 1)
    if problem.op == "mm_plus_mm":  # Triton overlaps one tile with the next only if each is a single loop.
        return [replace(tile, persistent=False)]
    most = min(max(processors // tiles, _MOST_PARTS_TO_BALANCE), problem.k // (tile.k * _LEAST_STEPS_IN_A_PART))
    if tile.m < min(problem.m, 64):  # Such a tile is for filling the GPU, which a split does with less traffic.
        most = 1
    # The most parts that run in one turn, and the number that best fills the last of several turns.
    balanced = min(range(1, max(most, 1) + 1), key=lambda splits: math.ceil(tiles * splits / processors) / splits)
    counts = dict.fromkeys([1, max(min(processors // tiles, most), 1), *[balanced] * (tiles < 4 * processors)])
    return [replace(tile, splits=n, persistent=tile.persistent and tiles * n > processors) for n in counts]


def _least_depth(problem: Problem) -> int:
    return _SMALLEST_DOT * (2 if problem.dtype.itemsize == 1 else 1)


def objection(problem: Problem, tile: Config) -> str | None:
    """Why the template cannot be built with a tile."""
    blocks = tile.m, tile.n, tile.k
    if not all(isinstance(number, int) and number > 0 for number in (*blocks, tile.warps, tile.stages, tile.splits)):
        return "its fields must be positive integers"
    if tile.tma and problem.target.capability < HOPPER:
        return f"tma needs a GPU of capability {HOPPER}"
    if tile.splits > 1 and problem.op == "mm_plus_mm":
        return "a sum of two products cannot be split"
    if problem.device == "cpu" and (tile.persistent or tile.splits > 1):
        return "splits and persistent are for a GPU"
    if problem.device == "cpu":
        return None if sum(block > 1 for block in blocks) == 1 else "on a CPU exactly one of m, n and k is above 1"
    if any(number & (number - 1) for number in (*blocks, tile.warps)) or tile.warps > 32:
        return "m, n, k and warps must be powers of two, and warps at most 32"
    if min(blocks) < _SMALLEST_DOT or tile.k < _least_depth(problem):
        return f"m and n must be at least {_SMALLEST_DOT}, and k at least {_least_depth(problem)}"
    needed = tile.stage_bytes(problem.dtype) * tile.stages
    if needed > problem.target.shared_memory:
        return f"it needs {needed:,} bytes of shared memory, and the GPU has {problem.target.shared_memory:,}"
    return None
