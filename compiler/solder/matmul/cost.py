"""Predicts a candidate's time, so that the default mode needs no timing and always chooses alike.

The rates were measured on an H100. On another card they still rank candidates, only less well.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from solder.matmul.registry import TILED, Candidate, Config, Problem

_LAUNCH = 2e-6
_MEMORY_LATENCY = 0.8e-6
# Per second and per multiprocessor.
_MEMORY_BYTES = 21e9
_LONE_MEMORY_BYTES = 40e9  # While most of the others are idle.
_CACHE_BYTES = 78e9
_UNALIGNED_CACHE_BYTES = 16e9
_ELEMENTWISE_OPERATIONS = 180e9
_MATRIX_FLOPS = 6e12
_UNALIGNED_LIBRARY_FLOPS = 0.7e12
_SCALAR_FLOPS = 0.3e12
# The library has more kernels to pick from than the model knows of.
_TEMPLATE_HANDICAP = 1.1


class Epilogue(NamedTuple):
    """The elementwise work that a template would take on."""

    extra_bytes: int
    """What it moves as a kernel of its own, beyond what it moves when fused."""
    operations: int


def predict(problem: Problem, candidate: Candidate, epilogue: Epilogue | None) -> float:
    """Seconds for the product and its epilogue."""
    if problem.device == "cpu":
        return math.inf if candidate.template == TILED else 0  # The C++ template is a plain loop nest.
    processors = problem.target.processors
    memory = _bytes(problem) / (_MEMORY_BYTES * processors)
    arithmetic = epilogue.operations / (_ELEMENTWISE_OPERATIONS * processors) if epilogue else 0
    if candidate.template == TILED:
        return (_LAUNCH + max(memory, _main_loop(problem, candidate.config)) + arithmetic) * _TEMPLATE_HANDICAP
    aligned = problem.aligned and problem.n * problem.dtype.itemsize % 16 == 0
    rate = min(_flops(problem), math.inf if aligned else _UNALIGNED_LIBRARY_FLOPS)
    product = max(memory, 2 * problem.batch * problem.m * problem.n * problem.k / (rate * processors))
    rest = _LAUNCH + max(arithmetic, epilogue.extra_bytes / (_MEMORY_BYTES * processors)) if epilogue else 0
    if problem.op == "mm_plus_mm":  # The second call reads the first one's result, and writes it again.
        product += _LAUNCH + 2 * problem.m * problem.n * problem.dtype.itemsize / (_MEMORY_BYTES * processors)
    return _LAUNCH + product + rest


def _bytes(problem: Problem) -> int:
    elements = problem.m * problem.k + problem.k * problem.n + problem.m * problem.n
    return problem.batch * elements * problem.dtype.itemsize


def _flops(problem: Problem) -> float:
    if problem.dtype != torch.float32:
        return _MATRIX_FLOPS * 2 / problem.dtype.itemsize
    return _MATRIX_FLOPS / 2 if problem.target.tf32 else _SCALAR_FLOPS


def _main_loop(problem: Problem, tile: Config) -> float:
    tiles = problem.batch * math.ceil(problem.m / tile.m) * math.ceil(problem.n / tile.n)
    turns = math.ceil(tiles / problem.target.processors)
    steps = math.ceil(problem.k / tile.k)
    step_bytes = tile.stage_bytes(problem.dtype)
    multiplying = turns * steps * 2 * tile.m * tile.n * tile.k / _flops(problem)
    loading = turns * steps * step_bytes / (_CACHE_BYTES if problem.aligned else _UNALIGNED_CACHE_BYTES)
    # Aligned loads run ahead of the multiplication, and tiles that share a multiprocessor wait together.
    resident = max(problem.target.shared_memory // (step_bytes * tile.stages), 1)
    waiting = (
        math.ceil(turns / resident) * steps * _MEMORY_LATENCY / (max(tile.stages - 1, 1) if problem.aligned else 1)
    )
    streaming = _bytes(problem) / (_LONE_MEMORY_BYTES * tiles)
    # These overlap, though not perfectly.
    return float(sum(part**6 for part in (multiplying, loading, waiting, streaming)) ** (1 / 6))
