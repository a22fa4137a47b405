"""Compiles and launches generated Triton kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from solder.errors import KernelError, summary
from solder.runtime import cache, modules

_ALIGNMENT = 16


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
            compiled = triton.compile(source, target=GPUTarget("cuda", self.capability, 32), options=self.options)
            if not cache.is_unchanged("machine-code", compiled.hash, compiled.kernel, renew=knobs.always_compile):
                raise OSError("its machine code has changed since it was cached")
            return compiled

        knobs = triton.knobs.compilation
        with suppress(Exception):
            return build()
        try:
            with knobs.scope():  # Triton trusts its cache, so damage to it can show as any error at all.
                knobs.always_compile = True
                return build()
        except Exception as error:
            raise KernelError(self.name, summary(error)) from error

    def __call__(self, programs: int, *args: Tensor | int) -> None:
        if not programs:
            return
        aligned = tuple([(arg if isinstance(arg, int) else arg.data_ptr()) % _ALIGNMENT == 0 for arg in args])
        variant = self._variants.get(aligned)
        if variant is None:
            variant = self._variants[aligned] = self.compile(aligned)
        variant[programs, 1, 1](*args)
