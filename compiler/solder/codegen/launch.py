"""A Triton kernel as the runtime takes it: its source, its signature and its grid."""

from __future__ import annotations

from typing import Any

from solder.codegen.emitter import boxes, kernel_name, parameters
from solder.codegen.triton import TritonEmitter
from solder.codegen.triton_matmul import MatmulEmitter
from solder.ir.dtypes import DTYPES
from solder.ir.effects import Store
from solder.ir.index import Index, Symbol, as_index, ceil_div, product
from solder.ir.memory import Buffer
from solder.ir.program import Kernel
from solder.ir.values import Load
from solder.target import Target


def print_triton(kernel: Kernel) -> str:
    """The source, which expects the names `triton`, `tl` and `libdevice`."""
    return (MatmulEmitter if kernel.dot else TritonEmitter)(kernel).source()


def programs(kernel: Kernel) -> Index:
    """The grid has one dimension, as the other two are limited to 65,535."""
    if kernel.tiling and kernel.tiling.resident:
        return as_index(kernel.tiling.resident)
    return product(ceil_div(axis.size, kernel.blocks[axis]) for axis in kernel.axes)


def triton_arguments(kernel: Kernel, target: Target) -> dict[str, Any]:
    """What `runtime.triton.TritonKernel` is made from."""
    assert kernel.tiling
    integer = "i64" if kernel.tiling.wide else "i32"
    plain = parameters(kernel).items()
    signature = {name: f"*{DTYPES[item.dtype].short}" if isinstance(item, Buffer) else integer for item, name in plain}
    return {
        "name": kernel_name(kernel),
        "signature": signature | {name: _box_type(access, kernel) for access, name in boxes(kernel).items()},
        "warps": kernel.tiling.warps,
        "stages": kernel.tiling.stages,
        "capability": target.capability,
        "shared_memory": target.shared_memory,
        "asserts": bool(kernel.checks),
        "early": kernel.tiling.early,
        "odd_sizes": [name for item, name in plain if isinstance(item, Symbol) and item.hint % 16],
        "source": print_triton(kernel),
    }


def _box_type(access: Load | Store, kernel: Kernel) -> str:
    assert kernel.tiling
    blocks = kernel.blocks
    block = [max(blocks[axis] for axis in index.free) for index in access.index]
    block[-1] //= 2 if isinstance(access, Store) and kernel.tiling.halved else 1
    return f"tensordesc<{DTYPES[access.view.dtype].short}{block}>"
