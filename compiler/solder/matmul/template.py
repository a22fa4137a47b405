"""The steps of a `tiled` candidate: repacking operands for TMA, the product, and split-K's final sum."""

from collections.abc import Container
from dataclasses import replace

from solder.codegen.triton_matmul import MatmulEmitter
from solder.codegen.triton_prologue import PrologueEmitter
from solder.ir.effects import Access, Store, flatten
from solder.ir.index import ONE, ZERO, Index, as_index, ceil_div
from solder.ir.memory import Buffer, View, dense_buffer
from solder.ir.node import replace_node
from solder.ir.program import Kernel, Matmul, Step, define
from solder.ir.template import Template
from solder.ir.tiling import CppTiling, MatmulTiling, Tiling
from solder.ir.values import Load, load
from solder.matmul.registry import Config
from solder.matmul.split_k import split_k
from solder.matmul.tma import use_tma
from solder.target import Target

GROUP_M = 8
_MAX_EPILOGUE_COLUMNS = 128


class _Tiled(Template):
    name = "matmul"

    def addressed(self, kernel: Kernel, external: Container[object]) -> Kernel:
        if isinstance(kernel.tiling, MatmulTiling) and kernel.tiling.tma:
            return use_tma(kernel, external)
        return replace(kernel, effects=flatten(kernel.effects))

    def tma_block(self, kernel: Kernel, access: Access) -> list[int]:
        block = [max(kernel.blocks[axis] for axis in index.free) for index in access.index]
        if isinstance(access, Store) and kernel.tiling_as(MatmulTiling).epilogue_subtile:
            block[-1] //= 2
        return block

    def grid(self, kernel: Kernel) -> Index | None:
        programs = kernel.tiling_as(MatmulTiling).persistent_programs
        return as_index(programs) if programs else None

    def print_triton(self, kernel: Kernel) -> str:
        has_prologue = kernel.tiling_as(MatmulTiling).prologue is not None
        return (PrologueEmitter if has_prologue else MatmulEmitter)(kernel).source()


MATMUL = _Tiled()


def template_steps(matmul: Matmul, kernel: Kernel, config: Config, target: Target) -> list[Step]:
    """`kernel` is the matmul's own, with or without its epilogue."""
    before: list[Kernel] = []
    after: list[Kernel] = []
    if config.tma:
        before, kernel = _repacked(matmul, kernel)
    if config.splits > 1:
        kernel, *after = split_k(kernel, config, f"{matmul.writes[0].name}_in{config.splits}")
    return [*before, replace(kernel, tiling=matmul_tiling(kernel, config, target), template=MATMUL), *after]


def matmul_tiling(kernel: Kernel, config: Config, target: Target) -> Tiling:
    blocks = (*(1 for _ in kernel.axes[:-2]), config.m, config.n, *(config.k for _ in kernel.reduced))
    if target.language == "cpp":
        return CppTiling(blocks)
    return MatmulTiling(
        blocks,
        warps=config.warps,
        stages=config.stages,
        group_m=GROUP_M,
        tf32=target.tf32,
        tma=config.tma,
        persistent_programs=target.processors if config.persistent else 0,
        epilogue_subtile=config.persistent and config.n > _MAX_EPILOGUE_COLUMNS,
    )


def is_aligned(operand: View) -> bool:
    pairs = zip(operand.strides, operand.shape, strict=True)
    starts = [operand.offset, *(stride for stride, size in pairs if ONE not in (stride, size))]
    return ONE in operand.strides[-2:] and all(start.hint * operand.dtype.itemsize % 16 == 0 for start in starts)


def operands_to_repack(matmul: Matmul) -> dict[Load, int]:
    """The operands that TMA cannot feed to the tensor cores, each with the dimension to make contiguous."""
    (dot,) = matmul.kernel.dots
    found = {}
    for left, right in dot.products:
        for operand, k_dim in ((left, -1), (right, -2)):
            if not isinstance(operand, Load) or ZERO in operand.index[-2:]:
                continue
            view = operand.view
            inner = view.rank + k_dim
            if view.dtype.itemsize == 2:  # Only 16-bit tiles can be transposed on the way. Others must be K-major.
                inner = min((view.rank - 1, view.rank - 2), key=lambda dim: view.strides[dim].hint)
            if not (is_aligned(view) and view.strides[inner] is ONE):
                found[operand] = inner
    return found


def _repacked(matmul: Matmul, kernel: Kernel) -> tuple[list[Kernel], Kernel]:
    copies = []
    for number, (operand, inner) in enumerate(operands_to_repack(matmul).items()):
        packed, copy = _copy(operand.view, inner, f"{matmul.writes[0].name}_packed{number}")
        copies.append(replace(copy, origins=matmul.kernel.origins))
        kernel = replace(kernel, effects=replace_node(kernel.effects, operand, load(packed, operand.index)))
    return copies, kernel


def _copy(view: View, inner: int, name: str) -> tuple[View, Kernel]:
    """A copy with aligned rows. Those of a matrix and of its transpose are the same kernel, and so can be shared."""
    outer = view.rank - 2 if inner == view.rank - 1 else view.rank - 1
    order = [*(dim for dim in range(view.rank - 2) if view.strides[dim] is not ZERO), outer, inner]
    shape = tuple(view.shape[dim] for dim in order)
    unit = (128 if shape[-1].hint > 256 else 16) // view.dtype.itemsize  # A cache line, or the least that TMA takes.
    padded = (*shape[:-1], ceil_div(shape[-1], unit) * unit)
    strides = dense_buffer(name, view.dtype, view.buffer.device, padded, range(len(order))).strides
    buffer = Buffer(name, view.dtype, view.buffer.device, shape, strides, None)
    source = View(view.buffer, shape, tuple(view.strides[dim] for dim in order), view.offset)
    packed = tuple(strides[order.index(dim)] if dim in order else ZERO for dim in range(view.rank))
    return View(buffer, view.shape, packed, ZERO), define(buffer.whole, load(source, source.index), name)
