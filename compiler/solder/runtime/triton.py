"""Compiles and launches generated Triton kernels."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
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
from solder.runtime import cache, modules

_ALIGNMENT = 16
_DIGESTS = "machine-code"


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
        asserts: bool,
        source: str,
    ) -> None:
        self.name, self.signature, self.source = name, dict(signature), source
        self.capability = capability
        # No contraction into fused multiply-adds: `x * s - max(x * s)` must be exactly 0 at the maximum.
        self.options = {
            "num_warps": warps,
            "num_stages": stages,
            "enable_fp_fusion": False,
            "enable_reflect_ftz": False,
            "debug": asserts,  # Triton drops assertions otherwise.
            "sanitize_overflow": False,
        }
        self._variants: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def _function(self) -> Any:
        return modules.execute(modules.save(self.source), triton=triton, tl=tl, libdevice=libdevice)[self.name]

    def compile(self, aligned: Sequence[bool]) -> Any:
        """Machine code for arguments of which the marked ones are multiples of 16. Needs no GPU."""
        facts = {(position,): [["tt.divisibility", _ALIGNMENT]] for position, known in enumerate(aligned) if known}
        source = ASTSource(self._function, self.signature, attrs=facts)

        def build() -> Any:
            return triton.compile(source, target=GPUTarget("cuda", self.capability, 32), options=self.options)

        # Triton trusts its cache, so damage to it can show as any error at all, or as none.
        with suppress(Exception):
            compiled = build()
            if cache.is_as_first_seen(_DIGESTS, compiled.hash, compiled.kernel):
                return compiled
        try:
            with TemporaryDirectory() as empty, triton.knobs.cache.scope():
                triton.knobs.cache.dir = empty
                compiled = build()
        except Exception as error:
            raise KernelError(self.name, summary(error)) from error
        with suppress(OSError, AttributeError):  # The next process fills the entry again.
            shutil.rmtree(get_cache_manager(compiled.hash).cache_dir)
            (cache.directory() / _DIGESTS / compiled.hash).unlink()
        return compiled

    def __call__(self, programs: int, *args: Tensor | int) -> None:
        if not programs:
            return
        aligned = tuple([(arg if isinstance(arg, int) else arg.data_ptr()) % _ALIGNMENT == 0 for arg in args])
        variant = self._variants.get(aligned)
        if variant is None:
            variant = self._variants[aligned] = self.compile(aligned)
        variant[programs, 1, 1](*args)
