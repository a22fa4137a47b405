"""The built-in heuristics, and the rules that every config must obey."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from solder.ir.dtypes import FP8
from solder.matmul.registry import CUBLASLT, REGISTRY, Config, Problem, PrologueWork
from solder.schedule.loops import next_power_of_2
from solder.target import HOPPER
from solder.template.registry import ATEN, TILED

_MIN_BLOCK = 16
_FIRST_WITH_FP8 = 89
_PORTABLE_TILES = (  # Here and below, `k` is for 16-bit operands. It is scaled to take the same bytes with others.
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
_GROUPED_TILES = (
    Config(16, 64, 128, 4, 4),
    Config(64, 128, 64, 4, 4),
    Config(128, 256, 64, 8, 4),
    Config(128, 256, 64, 8, 4, tma=True, persistent=True),
)
_MIN_DYNAMIC_WIDTH, _MAX_WIDTH = 64, 256
_BARRIER_BYTES = 2048
_MAX_LONE_SCALAR_STEP = 64
_MAX_PROGRAMS_PER_SM = 6
_PROLOGUE_SPLITS = (1, 2, 3, 4, 6, 8, 16, 32)
_MIN_STEPS_PER_SPLIT = 4
_MAX_SPLITS_TO_BALANCE = 4  # The split-K factor allowed even if there are tiles enough for every SM.


@REGISTRY.register(ATEN)
def library(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    return [Config()]


@REGISTRY.register(CUBLASLT, "cuda", "addmm")
def bias_in_epilogue(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """Given the bias as a vector, ATen takes cuBLASLt's fused kernels. Only timing shows if they are faster."""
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
    if _is_narrow(problem):
        narrow = _fitted(Config(128, 32, 32, 4, 3) if problem.n <= 96 else Config(64, 64, 32, 4, 3), problem, out_dtype)
        return [narrow] if narrow else []
    stock: list[Config] = []
    tma = problem.target.capability >= HOPPER and problem.uses_tensor_cores
    if tma:
        stock += _HOPPER_TILES
    # Hopper transposes only 16-bit operands cheaply. Any others must be repacked, which only the TMA configs do.
    needs_transpose = tma and problem.aligned and problem.repacked_bytes
    if not needs_transpose:
        stock += _PORTABLE_TILES
    tiles = [fitted for tile in stock if (fitted := _fitted(tile, problem, out_dtype))]
    plain = dict.fromkeys(variant for tile in tiles for variant in _split_k_variants(tile, problem))
    return [*plain, *(_prologue_tiles(problem, problem.prologue) if problem.prologue else ())]


@REGISTRY.register(TILED, "cuda", "grouped_mm")
def grouped_tiles(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    return [tile for tile in _GROUPED_TILES if not config_error(problem, tile)]


def _is_narrow(problem: Problem) -> bool:
    """As a mobile network's 1 × 1 convolutions: short rows that fill no whole cache lines, on which TMA is slow."""
    is_plain = problem.aligned and problem.dtype.itemsize == 2 and problem.op in ("mm", "addmm")
    return is_plain and problem.m >= 8192 and problem.n <= 256 and problem.k < 96 and problem.k % 64 != 0


def _prologue_tiles(problem: Problem, work: PrologueWork) -> Iterator[Config]:
    """Each warp computes 16 lines, and multiplies them by as much of the other operand as its registers allow."""
    lines, across = work.oriented(problem.m, problem.n)
    if work.other_varies:  # A later call may bring many rows, and the operand is computed anew for each tile of them.
        across = max(across, _MIN_DYNAMIC_WIDTH)
    widest = max(_MAX_WIDTH // work.line_phases, _MIN_BLOCK)
    widths = {max(min(next_power_of_2(across), limit), _MIN_BLOCK) for limit in (widest, widest // 2)}
    words = math.ceil(problem.k / work.k_phases)
    ways = (False, True) if problem.target.capability >= HOPPER and not work.looks_up else (False,)  # TMA or not
    for width, warps, k in itertools.product(sorted(widths), (4, 8), (16, 32, 64, 128, 256)):
        height, elements = 16 * warps, k * work.k_phases * work.line_phases
        # Triton cannot prefetch under four bytes for each thread, and then moves the operand through shared memory.
        counts = ((math.ceil(height / one.lines) * math.ceil(k / one.k), one.itemsize) for one in work.repeated)
        if any(32 * warps <= count < 128 * warps // itemsize for count, itemsize in counts):
            continue
        if not 64 <= elements <= 1024 or k > max(next_power_of_2(words), 64) or (warps > 4 and width < 64):
            continue
        tile = Config(*work.oriented(height, width), k, warps, stages=3, prologue=True)
        tiles = problem.batch * math.ceil(lines / work.line_phases / height) * math.ceil(across / width)
        most = min(_MAX_PROGRAMS_PER_SM * problem.target.processors // max(tiles, 1), words // k // 2)
        if tile.prologue_stage_bytes(work) * tile.stages < problem.target.shared_memory - _BARRIER_BYTES:
            yield from (replace(tile, splits=n, tma=tma) for n in _PROLOGUE_SPLITS if n <= max(most, 1) for tma in ways)


def _fitted(tile: Config, problem: Problem, out_dtype: torch.dtype) -> Config | None:
    def shrunk(block: int, size: int) -> int:
        return max(min(block, next_power_of_2(size)), _MIN_BLOCK)

    m, n = shrunk(tile.m, problem.m), shrunk(tile.n, problem.n)
    k = max(shrunk(tile.k * 2 // problem.dtype.itemsize, problem.k), _min_block_k(problem))
    if not problem.uses_tensor_cores and k >= problem.k:  # A loop of one step is unrolled, and a long one then spills.
        k = min(k, _MAX_LONE_SCALAR_STEP)
    stages = min(tile.stages, problem.target.shared_memory // Config(m, n, k).stage_bytes(problem.dtype))
    fits = stages >= 2 and m * n * out_dtype.itemsize <= problem.target.shared_memory
    if not fits or m * n > _accumulators_per_thread(tile, problem) * 32 * tile.warps:
        return None
    warps = 8 if m * n > 8192 else min(max(m * n // 256, 1), 4)
    return replace(tile, m=m, n=n, k=k, warps=min(tile.warps, warps), stages=stages)


def _accumulators_per_thread(tile: Config, problem: Problem) -> int:
    if problem.dtype in FP8:  # Each step's sum has an accumulator of its own.
        return 64
    # Unaligned operands, and fp32 without TF32, pass through registers and leave fewer for the accumulator.
    if not problem.uses_tensor_cores:
        return 32
    return 128 if problem.aligned or tile.tma else 64


def _split_k_variants(tile: Config, problem: Problem) -> list[Config]:
    """The tile alone, and with the split-K factors that leave fewer SMs idle. Persistent needs more tiles than SMs."""
    if problem.products > 1:  # Triton overlaps one tile with the next only if each is a single loop.
        return [replace(tile, persistent=False)]
    processors = problem.target.processors
    tiles = max(problem.batch * math.ceil(problem.m / tile.m) * math.ceil(problem.n / tile.n), 1)
    limit = min(max(processors // tiles, _MAX_SPLITS_TO_BALANCE), problem.k // (tile.k * _MIN_STEPS_PER_SPLIT))
    if limit < 1 or tile.m < min(problem.m, 64):  # Split-K fills the GPU better with a taller tile.
        limit = 1
    factors = [1, max(min(processors // tiles, limit), 1)]  # No split, and the most that still runs in one wave.
    if tiles < 4 * processors:  # The one that best fills the last of several waves.
        factors.append(min(range(1, limit + 1), key=lambda splits: math.ceil(tiles * splits / processors) / splits))
    return [replace(tile, splits=n, persistent=tile.persistent and tiles * n > processors) for n in factors]


def _min_block_k(problem: Problem) -> int:
    return _MIN_BLOCK * (2 if problem.dtype.itemsize == 1 else 1)


def config_error(problem: Problem, tile: Config) -> str | None:
    """Why the template cannot be built with a config, or None if it can."""
    blocks = tile.m, tile.n, tile.k
    if not all(isinstance(number, int) and number > 0 for number in (*blocks, tile.warps, tile.stages, tile.splits)):
        return "its fields must be positive integers"
    if tile.tma and problem.target.capability < HOPPER:
        return f"tma needs a GPU of capability {HOPPER}"
    if tile.prologue and (not problem.prologue or tile.persistent):
        return "prologue needs a problem that has one, and excludes persistent"
    if problem.device == "cpu" and (tile.persistent or tile.splits > 1):
        return "splits and persistent are for a GPU"
    if problem.device == "cpu":
        return None if sum(block > 1 for block in blocks) == 1 else "on a CPU exactly one of m, n and k is above 1"
    if any(number & (number - 1) for number in (*blocks, tile.warps)) or tile.warps > 32:
        return "m, n, k and warps must be powers of two, and warps at most 32"
    if min(blocks) < _MIN_BLOCK or tile.k < _min_block_k(problem):
        return f"m and n must be at least {_MIN_BLOCK}, and k at least {_min_block_k(problem)}"
    work = problem.prologue if tile.prologue else None
    needed = (tile.prologue_stage_bytes(work) if work else tile.stage_bytes(problem.dtype)) * tile.stages
    if needed > problem.target.shared_memory:
        return f"it needs {needed:,} bytes of shared memory, and the GPU has {problem.target.shared_memory:,}"
    return None
