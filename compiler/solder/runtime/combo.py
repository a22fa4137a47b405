"""Compiles and launches combo kernels."""

import re
from array import array
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.cache import get_cache_manager

from solder.frontend.torch_private import current_stream
from solder.runtime import table
from solder.runtime.triton import Alignment, TritonKernel

_CUBIN = "with-table.cubin"


class ComboKernel(TritonKernel):
    """Its one parameter is the table. It is compiled for each alignment that `table.build` turns out to find."""

    def __init__(self, name: str, words: int, source: str, **settings: Any) -> None:
        super().__init__(name, {"table": "i64"}, {}, {}, int64_indices=False, stages=1, source=source, **settings)
        self.expected_alignment = (True, True)
        self.signature |= dict.fromkeys(table.multiples(self.expected_alignment), "constexpr")
        self._bytes = 8 * words
        self._formats = [f"{self._bytes}s"]

    def _build(self, aligned: Alignment) -> Any:
        """Triton cannot declare an array as a parameter, so that is changed in its PTX, which is assembled again."""
        source = ASTSource(self._function, self.signature, table.multiples(aligned))
        target, options = GPUTarget("cuda", self.capability, 32), {**self.options, "num_stages": self.stages}
        compiled = triton.compile(source, target=target, options=options)
        array_parameter = f".param .align 8 .b8 {self.name}_param_0[{self._bytes}],"
        ptx, found = re.subn(rf"\.param .* {self.name}_param_0,", array_parameter, compiled.asm["ptx"])
        if found != 1:
            raise RuntimeError("Triton's PTX does not declare the table as expected")
        entry = get_cache_manager(compiled.hash)
        if not (path := entry.get_file(_CUBIN)):
            backend = make_backend(target)
            path = entry.put(backend.make_cubin(ptx, {}, backend.parse_options(options), self.capability), _CUBIN)
        compiled.kernel = Path(path).read_bytes()
        compiled.asm.update(ptx=ptx, cubin=compiled.kernel)
        return compiled

    def __call__(self, programs: int, *args: Any) -> None:
        """`args` are those of `table.build`."""
        if not programs:
            return
        words, aligned = table.build(*args)
        known = self._launchers.by_alignment
        launch, _tensor_maps, device = known.get(aligned) or known.setdefault(aligned, self._prepare(aligned))
        launch(programs, current_stream(device), [array("q", words).tobytes()])
