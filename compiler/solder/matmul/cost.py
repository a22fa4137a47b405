"""Predicts a candidate's time, so that the default mode needs no timing and always chooses alike.

The constants were fitted together to the times of 80 products on an H100, penalising a wrong choice as well as a wrong
time, so no single one is a hardware figure. On other GPUs they rank candidates less well.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from solder.ir.dtypes import FP8
from solder.matmul.registry import ATEN, TILED, Candidate, Config, Problem
from solder.target import HOPPER

# Seconds.
_LAUNCH = 0.8e-6
_LIBRARY_LAUNCH = 4.4e-6
_MEMORY_LATENCY = 0.95e-6
_TILE_LATENCY = 0.55e-6
# Per second and per SM.
_MEMORY_BYTES = 20.6e9
_LONE_MEMORY_BYTES = 41e9  # While most of the others are idle.
_LIBRARY_MEMORY_BYTES = 22.4e9
_LIBRARY_STORE_BYTES = 60e9
_CACHE_BYTES = 98e9
_TMA_CACHE_BYTES = 107e9
_UNALIGNED_CACHE_BYTES = 20e9
_EPILOGUE_LOAD_BYTES = 27e9
_EPILOGUE_STORE_BYTES = 16e9
_EPILOGUE_OPERATIONS = 390e9
_ELEMENTWISE_OPERATIONS = 260e9
_MATRIX_FLOPS = 7.4e12
_LOW_TILE_FLOPS = 1.3e12  # With under 64 rows, a tile cannot use wgmma.
_LIBRARY_FLOPS = 6.1e12
_UNALIGNED_LIBRARY_FLOPS = 0.7e12
_SCALAR_LIBRARY_FLOPS = 0.37e12  # fp32 without TF32
_SCALAR_FLOPS = 0.3e12
_SCALAR_TRANSPOSED_FLOPS = 0.08e12
# How much of a tile's stores is not hidden behind another tile's product.
_EXPOSED_IF_PERSISTENT = 0.69
_EXPOSED_IF_SHARING = 0.8
# A result that was just written is partly read back from the cache.
_REREAD_SHARE = 0.7
# The library has more kernels to pick from than the model knows of, and knows the cards that the model does not.
_TEMPLATE_HANDICAP = 1.02
_HANDICAP_WITHOUT_FUSION = 1.1
_HANDICAP_ON_OTHER_CARDS = 1.1


class Epilogue(NamedTuple):
    """The work that follows the product. Loads and stores are in bytes."""

    loaded: int
    stored: int
    operations: int
    unfused_bytes: int
    """What it moves as a separate kernel after an ATen call, or 0 if ATen leaves nothing to do."""


def predict_seconds(problem: Problem, candidate: Candidate, epilogue: Epilogue) -> float:
    """Seconds for the product and its epilogue."""
    if problem.device == "cpu":
        return math.inf if candidate.template == TILED else 0  # The C++ template is a plain loop nest.
    if candidate.template == TILED:
        handicap = _TEMPLATE_HANDICAP if epilogue.unfused_bytes else _HANDICAP_WITHOUT_FUSION
        handicap *= 1 if problem.target.capability == HOPPER else _HANDICAP_ON_OTHER_CARDS
        return _template(problem, candidate.config, epilogue) * handicap
    seconds = _library(problem, candidate.template)
    if epilogue.unfused_bytes:
        seconds += _elementwise(problem, epilogue.unfused_bytes * _REREAD_SHARE, epilogue.operations)
    return seconds


def _elementwise(problem: Problem, moved: float, operations: int = 0) -> float:
    return _LAUNCH + max(moved / _MEMORY_BYTES, operations / _ELEMENTWISE_OPERATIONS) / problem.target.processors


def _library(problem: Problem, template: str) -> float:
    itemsize, results = problem.dtype.itemsize, problem.batch * problem.m * problem.n
    # Its int8 kernels are those of the generation before, and no faster than its 16-bit ones.
    rate = _flops(problem, _LIBRARY_FLOPS, _SCALAR_LIBRARY_FLOPS) / (2 if problem.dtype == torch.int8 else 1)
    aligned = problem.aligned and problem.n * itemsize % 16 == 0
    rate = rate if aligned else min(rate, _UNALIGNED_LIBRARY_FLOPS)
    moved = _operand_bytes(problem) + results * itemsize
    busy = _overlapped(
        2 * results * problem.k / rate + results * itemsize / _LIBRARY_STORE_BYTES, moved / _LIBRARY_MEMORY_BYTES
    )
    seconds = _LIBRARY_LAUNCH * (1 if aligned else 2) + busy / problem.target.processors
    if results * 4 < problem.target.processors * 128 * 128 and problem.k >= 8192:  # It uses split-K too.
        seconds += _LIBRARY_LAUNCH
    # Any other bias is first copied into the result, which the product then reads. So is the first of two products.
    copies_bias = problem.op == "addmm" and template == ATEN and not problem.vector_bias
    if copies_bias or problem.op in ("baddbmm", "mm_plus_mm"):
        seconds += _elementwise(problem, 2 * results * itemsize * _REREAD_SHARE)
    return seconds


def _template(problem: Problem, tile: Config, epilogue: Epilogue) -> float:
    seconds = _LAUNCH
    if tile.tma and problem.repacked_bytes:
        seconds += _elementwise(problem, 2 * problem.repacked_bytes)
    if tile.splits > 1:
        parts = 4 * tile.splits * problem.batch * problem.m * problem.n
        seconds += _elementwise(problem, parts * _REREAD_SHARE + epilogue.loaded + epilogue.stored, epilogue.operations)
        epilogue = Epilogue(0, parts, 0, 0)
    return seconds + _product(problem, tile, epilogue)


def _product(problem: Problem, tile: Config, epilogue: Epilogue) -> float:
    processors = problem.target.processors
    aligned = tile.tma or (problem.aligned and not (problem.uses_tensor_cores and problem.repacked_bytes))
    tiles = problem.batch * tile.splits * math.ceil(problem.m / tile.m) * math.ceil(problem.n / tile.n)
    waves = math.ceil(tiles / processors)
    steps = math.ceil(problem.k / tile.splits / tile.k)
    step_bytes = tile.stage_bytes(problem.dtype)
    fit_on_one_sm = max(problem.target.shared_memory // (step_bytes * tile.stages), 1)
    occupancy = 1 if tile.persistent else min(fit_on_one_sm, waves)
    rounds = math.ceil(waves / occupancy)

    rate = _MATRIX_FLOPS if tile.m >= 64 else _LOW_TILE_FLOPS
    rate = _flops(problem, rate, _SCALAR_TRANSPOSED_FLOPS if problem.right_transposed else _SCALAR_FLOPS)
    if problem.dtype in FP8:  # Each step's sum waits to be added to the accumulator in fp32.
        rate *= 0.75
    multiplying = waves * steps * 2 * tile.m * tile.n * tile.k / rate
    cache_rate = _CACHE_BYTES if aligned else _UNALIGNED_CACHE_BYTES
    loading = waves * steps * step_bytes / (_TMA_CACHE_BYTES if tile.tma else cache_rate)
    # Aligned loads run ahead of the multiplication, and tiles that share an SM wait together.
    waiting = rounds * steps * _MEMORY_LATENCY / (max(tile.stages - 1, 1) if aligned else 1)
    streaming = _operand_bytes(problem) / min(_LONE_MEMORY_BYTES * tiles, _MEMORY_BYTES * processors)

    tma_can_store = problem.n * problem.dtype.itemsize % 16 == 0
    exposed = _EXPOSED_IF_SHARING if occupancy > 1 else 1
    if tile.persistent and waves > 1 and tma_can_store:
        exposed = _EXPOSED_IF_PERSISTENT
    finishing = epilogue.loaded / _EPILOGUE_LOAD_BYTES + exposed * epilogue.stored / _EPILOGUE_STORE_BYTES
    # With tiles to load as well, too few registers are left to keep the arithmetic flowing.
    finishing += epilogue.operations / _EPILOGUE_OPERATIONS * (2 if 2 * epilogue.loaded >= epilogue.stored else 1)
    starting = _TILE_LATENCY * (1 if tile.persistent else rounds)
    memory = (_operand_bytes(problem) + epilogue.loaded + epilogue.stored) / (_MEMORY_BYTES * processors)
    return starting + max(_overlapped(multiplying, loading, waiting, streaming) + finishing * waves / tiles, memory)


def _overlapped(*seconds: float) -> float:
    """A soft maximum, for activities that overlap but not perfectly."""
    return float(sum(part**6 for part in seconds) ** (1 / 6))


def _operand_bytes(problem: Problem) -> int:
    return problem.batch * (problem.m + problem.n) * problem.k * problem.dtype.itemsize


def _flops(problem: Problem, in_16_bits: float, scalar: float) -> float:
    if problem.dtype != torch.float32:
        return in_16_bits * 2 / problem.dtype.itemsize
    return in_16_bits / 2 if problem.target.tf32 else scalar
