"""Attention's problems and configs, the built-in heuristics, and the rules that every config must obey."""

import math
from dataclasses import dataclass, replace

import torch

from solder.schedule.loops import next_power_of_2
from solder.target import HOPPER, Target
from solder.template.registry import ATEN, TILED, Registry

FORWARD, BACKWARD = "forward", "backward"
MIN_BLOCK = 16


@dataclass(frozen=True)
class Problem:
    """What a heuristic may know. Dynamic sizes appear as their hints."""

    op: str
    batch: int
    """Examples times heads."""
    queries: int
    keys: int
    head_size: int
    dtype: torch.dtype
    target: Target
    plain: bool = False
    """The scores are only scaled, and the library can take the operands as they are."""
    loads_by_key: bool = False
    """A bias or a mask is loaded in the loop."""

    @property
    def device(self) -> str:
        return "cuda"


@dataclass(frozen=True)
class Config:
    """How the `tiled` kernels are built. `aten` takes the default."""

    m: int = 1
    """The rows of a program: queries, or keys in the kernel for their gradients."""
    n: int = 1
    """How much of the other axis each step of its loop takes."""
    warps: int = 1
    stages: int = 1
    splits: int = 1
    """A forward pass deals its keys to this many programs, whose results a second kernel combines."""
    tma: bool = False
    optimistic: bool = False
    """A forward pass first tries without subtracting the rows' maximum, if the program allows that."""


REGISTRY: Registry[Problem, Config] = Registry((ATEN, TILED), (FORWARD, BACKWARD))
attention_heuristic = REGISTRY.register

# By pass, bytes of an element and head size. The preferred tile is first. Small tiles let several programs share an SM,
# so that one's exponentials overlap with another's products.
_TILES = {
    (FORWARD, 2, 64): (Config(64, 64, 4, 2), Config(64, 128, 4, 2), Config(64, 64, 4, 3), Config(128, 128, 4, 2)),
    (FORWARD, 2, 128): (Config(64, 64, 4, 3), Config(128, 64, 4, 2), Config(128, 128, 8, 3)),
    (FORWARD, 2, 256): (Config(128, 64, 8, 2), Config(64, 32, 4, 3)),
    (BACKWARD, 2, 64): (Config(64, 64, 4, 3), Config(64, 64, 4, 2), Config(128, 128, 8, 3)),
    (BACKWARD, 2, 128): (Config(128, 64, 8, 3), Config(64, 64, 4, 2), Config(32, 32, 4, 2)),
    (BACKWARD, 2, 256): (Config(64, 64, 8, 2), Config(32, 32, 4, 2), Config(16, 16, 4, 2)),
    (FORWARD, 4, 64): (Config(128, 64, 8, 2), Config(64, 32, 4, 2)),
    (FORWARD, 4, 128): (Config(64, 32, 4, 2), Config(32, 16, 4, 2)),
    (BACKWARD, 4, 64): (Config(128, 32, 8, 2), Config(64, 32, 4, 2), Config(32, 16, 4, 2)),
    (BACKWARD, 4, 128): (Config(64, 16, 4, 2), Config(16, 16, 4, 2)),
}
_LONG_PLAIN_TILE = Config(128, 64, 8, 3)
_SMALLEST_TILE = Config(16, 16, 4, 1)
_WGMMA_ROWS = 64
_DECODING_STAGES = 3  # With few rows the loop only waits for memory.
_MIN_STEPS_PER_SPLIT = 2
_PROGRAMS_PER_SM = 2
_MAX_OPTIMISTIC_SUMS = 64  # For each thread.
_LONG_ROW = 1024
# In keys times the head's block. With less work in a row, the stand-in for the output costs more than cuDNN saves.
_MIN_WORK_FOR_LIBRARY_BACKWARD = 2048 * 64


@REGISTRY.register(ATEN)
def library(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """ATen's fused attention if the problem is plain, and otherwise the program as it was written."""
    return [Config()]


@REGISTRY.register(TILED)
def gpu_tiles(problem: Problem, out_dtype: torch.dtype) -> list[Config]:
    """The stock tiles, cut down to the problem and to the card's shared memory."""
    head = max(next_power_of_2(problem.head_size), 64)
    tiles = _TILES.get((problem.op, problem.dtype.itemsize, head), ())
    if problem.loads_by_key and tiles is _TILES[FORWARD, 2, 128]:
        tiles = tiles[1:]  # Two programs of the first fill an SM's shared memory, and leave none for those loads.
    if head == 64 and _is_long_and_plain(problem):
        tiles = (_LONG_PLAIN_TILE, *tiles)
    fitted = [_fitted(tile, problem, head) for tile in tiles]
    return list(dict.fromkeys(filter(None, fitted if any(fitted) else [_fitted(_SMALLEST_TILE, problem, head)])))


def _fitted(tile: Config, problem: Problem, head: int) -> Config | None:
    forward, target = problem.op == FORWARD, problem.target
    rows = problem.queries if forward else max(problem.queries, problem.keys)
    m = max(min(tile.m, next_power_of_2(rows)), MIN_BLOCK)
    n = max(min(tile.n, next_power_of_2(problem.keys)), MIN_BLOCK)
    if problem.batch * math.ceil(rows / m) < target.processors:
        m = min(m, _WGMMA_ROWS)

    row_bytes = head * (2 if problem.dtype.itemsize == 2 else 8)  # An fp32 product keeps each operand in two parts.
    room = target.shared_memory - (1 if forward else 2) * m * row_bytes
    stages = min(tile.stages if m == tile.m else max(tile.stages, _DECODING_STAGES), room // (2 * n * row_bytes))
    if stages < min(tile.stages, 2):  # A smaller tile that can prefetch is the better, and leaves room to spare.
        return None
    splits = 1
    if forward and (programs := problem.batch * math.ceil(rows / m)) < target.processors:
        wanted = _PROGRAMS_PER_SM * target.processors // max(programs, 1)
        splits = max(min(wanted, problem.keys // (n * _MIN_STEPS_PER_SPLIT)), 1)
    warps = tile.warps if m == tile.m else min(tile.warps, 4)
    tma = target.capability >= HOPPER and problem.dtype.itemsize == 2
    # A second set of loops takes registers, which a loop that loads or a large tile cannot spare.
    has_registers = not problem.loads_by_key and m * head <= _MAX_OPTIMISTIC_SUMS * 32 * warps
    optimistic = forward and m >= _WGMMA_ROWS and has_registers
    return replace(tile, m=m, n=n, warps=warps, stages=stages, splits=splits, tma=tma, optimistic=optimistic)


def _is_long_and_plain(problem: Problem) -> bool:
    """Where an optimistic kernel is faster than cuDNN, which otherwise gains by overlapping work as Triton cannot."""
    is_measured = problem.op == FORWARD and problem.dtype == torch.bfloat16 and problem.target.capability == HOPPER
    is_long = min(problem.queries, problem.keys) >= _LONG_ROW
    return is_measured and problem.plain and is_long and 32 < problem.head_size <= 64


def library_pays(target: Target, op: str, batch: int, queries: int, keys: int, head_size: int) -> bool:
    """For plain attention. The library does not split keys to fill the GPU, and loses with heads of up to 32."""
    fills_the_gpu = batch * max(queries, _WGMMA_ROWS) >= target.processors * _WGMMA_ROWS * 3 // 4
    if op == FORWARD:
        return fills_the_gpu and head_size > 32
    return fills_the_gpu and keys * next_power_of_2(head_size) >= _MIN_WORK_FOR_LIBRARY_BACKWARD


def cost(problem: Problem, template: str) -> int:
    if template == TILED:
        return 1  # Tiles keep the order in which they were proposed.
    sizes = problem.batch, problem.queries, problem.keys, problem.head_size
    pays = problem.plain and library_pays(problem.target, problem.op, *sizes)
    return 0 if pays and not _is_long_and_plain(problem) else 2


def config_error(problem: Problem, tile: Config) -> str | None:
    """Why the template cannot be built with a config, or None if it can."""
    if not all(
        isinstance(number, int) and number > 0 for number in (tile.m, tile.n, tile.warps, tile.stages, tile.splits)
    ):
        return "its fields must be positive integers"
    if any(number & (number - 1) for number in (tile.m, tile.n, tile.warps)) or tile.warps > 32:
        return "m, n and warps must be powers of two, and warps at most 32"
    if min(tile.m, tile.n) < MIN_BLOCK or max(tile.m, tile.n) > 256 or tile.m * tile.n > 128 * 256:
        return f"m and n must be from {MIN_BLOCK} to 256, and not both 256"
    if tile.tma and problem.target.capability < HOPPER:
        return f"tma needs a GPU of capability {HOPPER}"
    return "a backward pass cannot be split" if tile.splits > 1 and problem.op == BACKWARD else None
