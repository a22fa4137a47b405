"""How a kernel's loops map to the machine: one class for each target, and one for each GPU template."""

from dataclasses import dataclass

from solder.ir.index import Index

MIN_BYTES_TO_STREAM = 32 << 20
"""Of a result that a CPU writes with streaming stores."""


@dataclass(frozen=True)
class Tiling:
    blocks: tuple[int, ...]
    """The block size of each of the kernel's axes: parallel, reduced, inner. 1 means a scalar."""


@dataclass(frozen=True)
class CppTiling(Tiling):
    split_points: tuple[Index, ...] = ()
    """Where the vector loop is split into segments, in rising order."""
    parallel_threshold: int = 0
    """Threads are used from this many points on. 0 means never."""
    row_cache_size: int = 0
    """The stack elements reserved for each value in the row cache."""
    transposed_rows: int = 0
    """In an outer reduction, the rows of a tile in which what runs along the reduced axis is transposed."""
    prefetch: bool = False
    streaming_stores: bool = False
    """Large results go to memory past the cache, which then need not read their lines first."""


@dataclass(frozen=True)
class TritonTiling(Tiling):
    warps: int = 1
    stages: int = 1
    int64_indices: bool = False
    pdl: bool = False
    """Programmatic dependent launch: the kernel is launched while the previous one still runs, and waits for it."""
    peel_full_blocks: bool = False
    """Full blocks of the last axis skip the bounds mask, which at an unaligned size prevents vectorised accesses."""
    longest_run: int = 0
    """Unless this is 0, a thread takes at most so many neighbouring elements at once."""
    reverse_grid: bool = False
    """Program 0 takes the last block."""
    streamed: tuple[int, ...] = ()
    """The positions among the kernel's reads of those that L2 should evict first."""


@dataclass(frozen=True)
class MatmulTiling(TritonTiling):
    group_m: int = 1
    """Consecutive programs go down this many rows of tiles before they move across, to share operands in L2."""
    tf32: bool = False
    tma: bool = False
    prologue: int | None = None
    """Which operand of each product is computed in the main loop: 0 for the left, 1 for the right."""
    persistent_programs: int = 0
    """The grid of a persistent kernel, whose programs loop over tiles. 0 means one program for each tile."""
    epilogue_subtile: bool = False
    """The epilogue takes half of the tile's columns at a time, which halves its registers and shared memory."""


@dataclass(frozen=True)
class AttentionTiling(TritonTiling):
    tf32: bool = False
    tma: bool = False
    splits: int = 1
    """If above 1, the first axis counts the parts among which the loop's blocks are dealt."""
    optimistic: bool = False
    """A program first takes 0 for its rows' maximum, and starts again with the real one if a sum left its range."""
    group: int = 1
    """Consecutive programs take the same rows of this many heads, so that the longest rows of all start early."""
    last_rows_first: bool = False
    """Under a causal mask the last queries have the most work, which should not be left for the end."""
