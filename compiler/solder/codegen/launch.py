"""A Triton kernel as the runtime takes it: its source, its signature and its grid."""

from typing import Any

from solder.codegen.emitter import kernel_name, parameters, tma_descriptors
from solder.codegen.triton import TritonEmitter
from solder.codegen.triton_partial_sums import PartialSumEmitter
from solder.ir.dtypes import DTYPES
from solder.ir.effects import Access
from solder.ir.index import Index, Symbol, as_index, ceil_div, product
from solder.ir.memory import Buffer
from solder.ir.program import Kernel
from solder.ir.tiling import TritonTiling
from solder.target import Target


def print_triton(kernel: Kernel) -> str:
    """The source, which expects the names `triton`, `tl` and `libdevice`."""
    if kernel.template:
        return kernel.template.print_triton(kernel)
    return (PartialSumEmitter if kernel.partial_sums else TritonEmitter)(kernel).source()


def grid_size(kernel: Kernel) -> Index:
    """The grid has one dimension, as the other two are limited to 65,535."""
    if kernel.template and (programs := kernel.template.grid(kernel)):
        return programs
    if kernel.partial_sums:
        return as_index(kernel.partial_sums[0].parts)
    return product(ceil_div(axis.size, kernel.blocks[axis]) for axis in kernel.axes)


def triton_arguments(kernel: Kernel, target: Target) -> dict[str, Any]:
    """The arguments of `runtime.triton.TritonKernel`."""
    tiling, names = kernel.tiling_as(TritonTiling), parameters(kernel)
    return {
        "name": kernel_name(kernel),
        "pointers": {name: DTYPES[item.dtype].short for item, name in names.items() if isinstance(item, Buffer)},
        "sizes": {name: item.hint % 16 == 0 for item, name in names.items() if isinstance(item, Symbol)},
        "descriptors": {name: _descriptor(access, kernel) for access, name in tma_descriptors(kernel).items()},
        "int64_indices": tiling.int64_indices,
        "warps": tiling.warps,
        "stages": tiling.stages,
        "capability": target.capability,
        "shared_memory": target.shared_memory,
        "asserts": bool(kernel.checks),
        "pdl": tiling.pdl,
        "source": print_triton(kernel),
    }


def _descriptor(access: Access, kernel: Kernel) -> tuple[str, list[int]]:
    assert kernel.template
    return DTYPES[access.view.dtype].short, kernel.template.tma_block(kernel, access)
