"""Compiles and launches generated Triton kernels."""

import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import Tensor

from solder.errors import TritonError, summary
from solder.frontend.torch_private import current_device, current_stream
from solder.runtime import cuda, tensors
from solder.runtime.machine_code import ALIGNMENT, MachineCode, Request, machine_code

_data_ptr = Tensor.data_ptr

TmaOperand = tuple[Tensor, int, tuple[int, ...], tuple[int, ...]]
"""What a tensor descriptor is made from: a tensor, and the offset, shape and strides of a view of it."""
Alignment = tuple[bool, ...]
"""Whether each pointer and size is a multiple of 16."""


class _Launchers(threading.local):
    def __init__(self) -> None:
        self.by_alignment: dict[Alignment, tuple[cuda.Launcher, list[cuda.TensorMapFormat], int]] = {}


class TritonKernel:
    """One kernel, compiled once for each pattern of alignment that its arguments turn out to have.

    torch does not recompile when an input moves to an unaligned address, so alignment is looked at on every launch, and
    never assumed.
    """

    def __init__(
        self,
        name: str,
        pointers: Mapping[str, str],
        sizes: Mapping[str, bool],
        descriptors: Mapping[str, tuple[str, list[int]]],
        int64_indices: bool,
        warps: int,
        stages: int,
        capability: int,
        shared_memory: int,
        asserts: bool,
        pdl: bool,
        source: str,
    ) -> None:
        """The kernel's parameters are, in order and by name:

        - `pointers`, each with its element type
        - `sizes`, each with whether it was a multiple of 16 when traced
        - TMA `descriptors`, each with its element type and block shape
        """
        self.name, self.source, self.descriptors = name, source, descriptors
        size_type, size_format = ("i64", "q") if int64_indices else ("i32", "i")
        self.signature = {name: f"*{dtype}" for name, dtype in pointers.items()}
        self.signature |= dict.fromkeys(sizes, size_type)
        self.signature |= {name: f"tensordesc<{dtype}{block}>" for name, (dtype, block) in descriptors.items()}
        self.capability, self.stages, self.shared_memory = capability, stages, shared_memory
        # No contraction into fused multiply-adds: `x * s - max(x * s)` must be exactly 0 at the maximum.
        self.options = {
            "num_warps": warps,
            "enable_fp_fusion": False,
            "enable_reflect_ftz": False,
            "debug": asserts,  # Triton drops assertions otherwise.
            "sanitize_overflow": False,
            "launch_pdl": pdl,
        }
        self.expected_alignment: Alignment = (*(True for _ in pointers), *sizes.values())
        self._formats = ["Q"] * len(pointers) + [size_format] * len(sizes)
        self._first_size = len(pointers)
        self._first_descriptor = len(pointers) + len(sizes)
        self._built: dict[Alignment, MachineCode] = {}
        self.has_failed = False
        self._launchers = _Launchers()

    def try_to_compile(self, aligned: Alignment) -> None:
        try:
            self.compile(aligned)
        except TritonError:
            self.has_failed = True

    def compile(self, aligned: Alignment) -> MachineCode:
        """Needs no GPU."""
        if aligned not in self._built:
            try:
                self._built[aligned] = machine_code(self._request(aligned))
            except Exception as error:
                raise TritonError(self.name, summary(error)) from error
        return self._built[aligned]

    def _request(self, aligned: Alignment) -> Request:
        limits = self.capability, self.stages, self.shared_memory
        return Request(self.name, self.source, self.signature, aligned, self.options, *limits)

    def _prepare(self, aligned: Alignment) -> tuple[cuda.Launcher, list[cuda.TensorMapFormat], int]:
        compiled, device = self.compile(aligned), current_device()
        metadata = compiled.metadata
        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise TritonError(self.name, "Triton wants scratch memory for it, as under an instrumenting profiler")
        cuda.enter_context(device)
        if not compiled.function:
            try:  # Kept where Triton keeps them, for tools that look there.
                compiled.function, compiled.n_regs = cuda.load(compiled.kernel, compiled.name, metadata.shared)
            except RuntimeError as error:
                raise TritonError(self.name, f"{error}; it needs {metadata.shared:,} bytes of shared memory") from error
        tensor_maps = [
            cuda.TensorMapFormat(one["elem_size"], tuple(one["block_size"]), one["swizzle"])
            for one in metadata.tensordesc_meta or ()
        ]
        formats = [*self._formats, *(one for tma in tensor_maps for one in tma.formats)]
        threads = 32 * metadata.num_warps
        launcher = cuda.Launcher(compiled.function, formats, threads, metadata.shared, metadata.launch_pdl)
        return launcher, tensor_maps, device

    def __call__(self, programs: int, *args: Any) -> None:
        """Launches on the current stream of the current device, which must be the same on every call."""
        if not programs:
            return
        values = [*map(_data_ptr, args[: self._first_size]), *args[self._first_size : self._first_descriptor]]
        aligned = tuple([not value % ALIGNMENT for value in values])
        known = self._launchers.by_alignment
        launch, tensor_maps, device = known.get(aligned) or known.setdefault(aligned, self._prepare(aligned))
        if tensor_maps:
            # A list, so that any copies stay alive until the launch.
            operands = [aligned_for_tma(*operand) for operand in args[self._first_descriptor :]]
            for tma, (tensor, offset, shape, strides) in zip(tensor_maps, operands, strict=True):
                values += cuda.tensor_map(tma, _data_ptr(tensor) + offset * tma.itemsize, shape, strides)
        launch(programs, current_stream(device), values)


def aligned_for_tma(tensor: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> TmaOperand:
    """TMA needs a 16-byte aligned address, so an input at any other is read from a copy."""
    if not _data_ptr(tensor) % ALIGNMENT:
        return tensor, offset, shape, strides
    return tensors.span(tensor, offset, shape, strides).clone(), 0, shape, strides


def compile_ahead(kernels: Iterable[TritonKernel]) -> None:
    """Compile in threads, as Triton mostly releases the GIL. An error is left for the kernel's first launch."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for kernel in sorted(kernels, key=lambda one: -len(one.source)):  # A long one that starts last ends last.
            pool.submit(kernel.try_to_compile, kernel.expected_alignment)
