"""Predicts a candidate's time, so that the default mode needs no timing and always chooses alike.

`drills/matmul_cost` fits the constants together to times from an H100, penalising a wrong choice as well as a wrong
time, so no single one is a hardware figure. The handicaps are set by judgement.
"""

import math
from typing import NamedTuple

import torch

from solder.ir.dtypes import FP8
from solder.matmul.registry import Config, Problem
from solder.target import HOPPER
from solder.template.registry import ATEN, TILED, Candidate

# Seconds.
_LAUNCH = 0.798e-6
_LIBRARY_LAUNCH = 4.27e-6
_MEMORY_LATENCY = 0.835e-6
_TILE_LATENCY = 0.794e-6
# Bytes per second, for one SM.
_DRAM_BANDWIDTH = 21.7e9
_LONE_SM_DRAM_BANDWIDTH = 35e9  # While most other SMs are idle.
_LIBRARY_DRAM_BANDWIDTH = 24.9e9
_LIBRARY_STORE_BANDWIDTH = 58.6e9
_L2_BANDWIDTH = 87.9e9
_TMA_L2_BANDWIDTH = 100e9
_UNALIGNED_L2_BANDWIDTH = 26.3e9
_EPILOGUE_LOAD_BANDWIDTH = 33.3e9
_EPILOGUE_STORE_BANDWIDTH = 22.7e9
# Operations per second, for one SM.
_EPILOGUE_OPERATIONS = 463e9
_ELEMENTWISE_OPERATIONS = 226e9
_WGMMA_FLOPS = 7.07e12
_MMA_SYNC_FLOPS = 0.904e12  # With under 64 rows, a tile cannot use wgmma.
_LIBRARY_FLOPS = 6.07e12
_UNALIGNED_LIBRARY_FLOPS = 0.998e12
_SCALAR_LIBRARY_FLOPS = 0.25e12  # fp32 without TF32
_SCALAR_FLOPS = 0.201e12
_SCALAR_TRANSPOSED_FLOPS = 0.0652e12
# How much of a tile's stores is not hidden behind another tile's product.
_EXPOSED_IF_PERSISTENT = 0.851
# A result that was just written is partly read back from the cache.
_REREAD_SHARE = 0.736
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


def predict_seconds(problem: Problem, candidate: Candidate[Config], epilogue: Epilogue) -> float:
    """Seconds for the product and its epilogue."""
    if problem.device == "cpu":
        return math.inf if candidate.template == TILED else 0  # The C++ template is a plain loop nest.
    if candidate.template == TILED:
        handicap = _TEMPLATE_HANDICAP if epilogue.unfused_bytes else _HANDICAP_WITHOUT_FUSION
        handicap *= 1 if problem.target.capability == HOPPER else _HANDICAP_ON_OTHER_CARDS
        return _template(problem, candidate.config, epilogue) * handicap
    seconds = library_seconds(problem, candidate.template)
    if epilogue.unfused_bytes:
        seconds += elementwise_seconds(problem, epilogue.unfused_bytes * _REREAD_SHARE, epilogue.operations)
    return seconds


def elementwise_seconds(problem: Problem, moved: float, operations: int = 0) -> float:
    return _LAUNCH + max(moved / _DRAM_BANDWIDTH, operations / _ELEMENTWISE_OPERATIONS) / problem.target.processors


def library_seconds(problem: Problem, template: str) -> float:
    itemsize, results = problem.dtype.itemsize, problem.batch * problem.m * problem.n
    # Its int8 kernels are those of the generation before, and no faster than its 16-bit ones.
    rate = _flops(problem, _LIBRARY_FLOPS, _SCALAR_LIBRARY_FLOPS) / (2 if problem.dtype == torch.int8 else 1)
    aligned = problem.aligned and problem.n * itemsize % 16 == 0
    rate = rate if aligned else min(rate, _UNALIGNED_LIBRARY_FLOPS)
    compute_time = 2 * results * problem.k / rate + results * itemsize / _LIBRARY_STORE_BANDWIDTH
    dram_time = (_operand_bytes(problem) + results * itemsize) / _LIBRARY_DRAM_BANDWIDTH
    seconds = _LIBRARY_LAUNCH * (1 if aligned else 2) + overlapped(compute_time, dram_time) / problem.target.processors
    # With a long K and 128×128 tiles for under a quarter of the SMs, it uses split-K, which takes a second launch.
    if results * 4 < problem.target.processors * 128 * 128 and problem.k >= 8192:
        seconds += _LIBRARY_LAUNCH
    # Unless the addend is an unscaled bias vector, it is first written to the result, which the product reads back.
    copies_bias = problem.op == "addmm" and template == ATEN and not problem.vector_bias
    round_trips = (copies_bias or problem.op == "baddbmm") + problem.products - 1
    return seconds + round_trips * elementwise_seconds(problem, 2 * results * itemsize * _REREAD_SHARE)


def _template(problem: Problem, tile: Config, epilogue: Epilogue) -> float:
    seconds = _LAUNCH
    if tile.tma and problem.repacked_bytes:
        seconds += elementwise_seconds(problem, 2 * problem.repacked_bytes)
    if tile.splits > 1:
        partial_bytes = torch.float32.itemsize * tile.splits * problem.batch * problem.m * problem.n
        moved = partial_bytes * _REREAD_SHARE + epilogue.loaded + epilogue.stored
        seconds += elementwise_seconds(problem, moved, epilogue.operations)
        epilogue = Epilogue(loaded=0, stored=partial_bytes, operations=0, unfused_bytes=0)
    return seconds + _product(problem, tile, epilogue)


def _product(problem: Problem, tile: Config, epilogue: Epilogue) -> float:
    processors = problem.target.processors
    aligned = tile.tma or (problem.aligned and not (problem.uses_tensor_cores and problem.repacked_bytes))
    tiles = problem.batch * tile.splits * math.ceil(problem.m / tile.m) * math.ceil(problem.n / tile.n)
    tiles_per_sm = math.ceil(tiles / processors)
    k_steps = math.ceil(problem.k / tile.splits / tile.k)
    stage_bytes = tile.stage_bytes(problem.dtype)
    fit_on_one_sm = max(problem.target.shared_memory // (stage_bytes * tile.stages), 1)
    occupancy = 1 if tile.persistent else min(fit_on_one_sm, tiles_per_sm)
    waves = math.ceil(tiles_per_sm / occupancy)

    flops = _WGMMA_FLOPS if tile.m >= 64 else _MMA_SYNC_FLOPS
    flops = _flops(problem, flops, _SCALAR_TRANSPOSED_FLOPS if problem.right_transposed else _SCALAR_FLOPS)
    if problem.dtype in FP8:  # Each step's sum waits to be added to the accumulator in fp32.
        flops *= 0.75
    mma_time = tiles_per_sm * k_steps * 2 * tile.m * tile.n * tile.k / flops
    l2_bandwidth = _L2_BANDWIDTH if aligned else _UNALIGNED_L2_BANDWIDTH
    l2_time = tiles_per_sm * k_steps * stage_bytes / (_TMA_L2_BANDWIDTH if tile.tma else l2_bandwidth)
    # Aligned loads run ahead of the multiplication, and tiles that share an SM wait together.
    latency_time = waves * k_steps * _MEMORY_LATENCY / (max(tile.stages - 1, 1) if aligned else 1)
    dram_time = _operand_bytes(problem) / min(_LONE_SM_DRAM_BANDWIDTH * tiles, _DRAM_BANDWIDTH * processors)
    main_loop_time = overlapped(mma_time, l2_time, latency_time, dram_time)

    tma_can_store = problem.n * problem.dtype.itemsize % 16 == 0
    exposed = _EXPOSED_IF_PERSISTENT if tile.persistent and tiles_per_sm > 1 and tma_can_store else 1
    epilogue_time = epilogue.loaded / _EPILOGUE_LOAD_BANDWIDTH + exposed * epilogue.stored / _EPILOGUE_STORE_BANDWIDTH
    # Unlike a bias, a residual is about as large as the result. Its tiles take registers, which slows the arithmetic.
    loads_whole_tiles = epilogue.loaded >= epilogue.stored / 2
    epilogue_time += epilogue.operations / _EPILOGUE_OPERATIONS * (2 if loads_whole_tiles else 1)

    startup_time = _TILE_LATENCY * (1 if tile.persistent else waves)
    busiest_sm_time = main_loop_time + epilogue_time * tiles_per_sm / tiles
    roofline_time = (_operand_bytes(problem) + epilogue.loaded + epilogue.stored) / (_DRAM_BANDWIDTH * processors)
    return startup_time + max(busiest_sm_time, roofline_time)


def overlapped(*seconds: float) -> float:
    """The 6-norm: a soft maximum, for activities that overlap but not perfectly."""
    return float(sum(part**6 for part in seconds) ** (1 / 6))


def _operand_bytes(problem: Problem) -> int:
    return problem.batch * (problem.m + problem.n) * problem.k * problem.dtype.itemsize


def _flops(problem: Problem, in_16_bits: float, scalar: float) -> float:
    if problem.dtype != torch.float32:
        return in_16_bits * 2 / problem.dtype.itemsize
    return in_16_bits / 2 if problem.target.tf32 else scalar
