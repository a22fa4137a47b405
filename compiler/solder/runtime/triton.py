"""Compiles and launches generated Triton kernels."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime.cache import get_cache_manager

from solder.errors import KernelError, summary
from solder.frontend.torch_private import current_device, current_stream
from solder.runtime import cache, cuda, modules, tensors

ALIGNMENT = 16
_DIGESTS = "machine-code"
_data_ptr = Tensor.data_ptr

Box = tuple[Tensor, int, tuple[int, ...], tuple[int, ...]]
"""A tensor that is moved in whole blocks, and the offset, shape and strides under which."""
Alignment = tuple[bool, ...]
"""Whether each pointer and size is a multiple of 16."""


class _Launchers(threading.local):
    def __init__(self) -> None:
        self.by_alignment: dict[Alignment, tuple[cuda.Launcher, list[cuda.BoxFormat], int]] = {}


class TritonKernel:
    """One kernel, compiled once for each pattern of alignment that its arguments turn out to have.

    torch does not recompile when an input moves to an odd address, so alignment is looked at on every launch, and
    never assumed.
    """

    def __init__(
        self,
        name: str,
        signature: Mapping[str, str],
        warps: int,
        stages: int,
        capability: int,
        shared_memory: int,
        asserts: bool,
        early: bool,
        odd_sizes: Sequence[str],
        source: str,
    ) -> None:
        """The signature lists pointers, then sizes, then boxes. `odd_sizes` were no multiples of 16 when traced."""
        self.name, self.signature, self.source = name, dict(signature), source
        self.capability, self.stages, self.shared_memory = capability, stages, shared_memory
        # No contraction into fused multiply-adds: `x * s - max(x * s)` must be exactly 0 at the maximum.
        self.options = {
            "num_warps": warps,
            "enable_fp_fusion": False,
            "enable_reflect_ftz": False,
            "debug": asserts,  # Triton drops assertions otherwise.
            "sanitize_overflow": False,
            "launch_pdl": early,
        }
        plain = {name: kind for name, kind in signature.items() if not kind.startswith("tensordesc")}
        self.likely: Alignment = tuple(name not in odd_sizes for name in plain)
        self._formats = [{"i32": "i", "i64": "q"}.get(kind, "Q") for kind in plain.values()]
        self._pointers, self._plain = self._formats.count("Q"), len(plain)
        self._built: dict[Alignment, Any] = {}
        self._launchers = _Launchers()

    @cached_property
    def _function(self) -> Any:
        return modules.execute(modules.save(self.source), triton=triton, tl=tl, libdevice=libdevice)[self.name]

    def _build(self, aligned: Alignment) -> Any:
        facts = {(position,): [["tt.divisibility", ALIGNMENT]] for position, known in enumerate(aligned) if known}
        source = ASTSource(self._function, self.signature, attrs=facts)
        target = GPUTarget("cuda", self.capability, 32)
        # Only Triton knows what an epilogue adds, and it compiles a kernel that does not fit without a word.
        for stages in range(self.stages, 0, -1):
            compiled = triton.compile(source, target=target, options={**self.options, "num_stages": stages})
            if compiled.metadata.shared <= self.shared_memory:
                break
        return compiled

    def try_to_compile(self, aligned: Alignment) -> None:
        """Triton trusts its cache, so damage to it can show as any error at all, or as none."""
        with suppress(Exception):
            compiled = self._build(aligned)
            if cache.is_as_first_seen(_DIGESTS, compiled.hash, compiled.kernel):
                self._built[aligned] = compiled

    def compile(self, aligned: Alignment) -> Any:
        """What `triton.compile` gives. Needs no GPU."""
        if aligned not in self._built:
            self.try_to_compile(aligned)
        if aligned not in self._built:
            self._built[aligned] = self._rebuild(aligned)
        return self._built[aligned]

    def _rebuild(self, aligned: Alignment) -> Any:
        try:
            with TemporaryDirectory() as empty, triton.knobs.cache.scope():
                triton.knobs.cache.dir = empty
                compiled = self._build(aligned)
        except Exception as error:
            raise KernelError(self.name, summary(error)) from error
        with suppress(OSError, AttributeError):  # The next process fills the entry again.
            shutil.rmtree(get_cache_manager(compiled.hash).cache_dir)
            (cache.directory() / _DIGESTS / compiled.hash).unlink()
        return compiled

    def _prepare(self, aligned: Alignment) -> tuple[cuda.Launcher, list[cuda.BoxFormat], int]:
        compiled, device = self.compile(aligned), current_device()
        about = compiled.metadata
        if about.global_scratch_size or about.profile_scratch_size:
            raise KernelError(self.name, "Triton wants scratch memory for it, as under an instrumenting profiler")
        cuda.enter_context(device)
        if not compiled.function:
            try:  # Kept where Triton keeps them, for tools that look there.
                compiled.function, compiled.n_regs = cuda.load(compiled.kernel, compiled.name, about.shared)
            except RuntimeError as error:
                raise KernelError(self.name, f"{error}; it needs {about.shared:,} bytes of shared memory") from error
        boxes = [
            cuda.BoxFormat(one["elem_size"], tuple(one["block_size"]), one["swizzle"])
            for one in about.tensordesc_meta or ()
        ]
        formats = [*self._formats, *(one for box in boxes for one in box.formats)]
        return (
            cuda.Launcher(compiled.function, formats, 32 * about.num_warps, about.shared, about.launch_pdl),
            boxes,
            device,
        )

    def __call__(self, programs: int, *args: Any) -> None:
        """Launches on the current stream of the current device, which must be the same on every call."""
        if not programs:
            return
        values = [*map(_data_ptr, args[: self._pointers]), *args[self._pointers : self._plain]]
        aligned, known = tuple([not value % ALIGNMENT for value in values]), self._launchers.by_alignment
        launch, boxes, device = known.get(aligned) or known.setdefault(aligned, self._prepare(aligned))
        if boxes:
            held = [aligned_box(*box) for box in args[self._plain :]]
            for box, (tensor, offset, shape, strides) in zip(boxes, held, strict=True):
                values += cuda.tensor_map(box, _data_ptr(tensor) + offset * box.itemsize, shape, strides)
        launch(programs, current_stream(device), values)


def aligned_box(tensor: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Box:
    """The copy engine cannot start at an odd address, so an input that has one is read from a copy."""
    if not _data_ptr(tensor) % ALIGNMENT:
        return tensor, offset, shape, strides
    return tensors.span(tensor, offset, shape, strides).clone(), 0, shape, strides


def compile_ahead(kernels: Iterable[TritonKernel]) -> None:
    """All at once, for the likely alignment. Most of Triton's work lets other threads run. Faults show at a launch."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for kernel in kernels:
            pool.submit(kernel.try_to_compile, kernel.likely)
