"""Compiles and launches combo kernels."""

from array import array
from dataclasses import replace
from typing import Any

from solder.frontend.torch_private import current_stream
from solder.runtime import table
from solder.runtime.machine_code import Request
from solder.runtime.triton import Alignment, TritonKernel


class ComboKernel(TritonKernel):
    """Its one parameter is the table. It is compiled for each alignment that `table.build` turns out to find."""

    def __init__(self, name: str, words: int, source: str, **settings: Any) -> None:
        super().__init__(name, {"table": "i64"}, {}, {}, int64_indices=False, stages=1, source=source, **settings)
        self.expected_alignment = (True, True)
        self.signature |= dict.fromkeys(table.multiples(self.expected_alignment), "constexpr")
        self._bytes = 8 * words
        self._formats = [f"{self._bytes}s"]

    def _request(self, aligned: Alignment) -> Request:
        return replace(super()._request(()), constants=table.multiples(aligned), array_bytes=self._bytes)

    def __call__(self, programs: int, *args: Any) -> None:
        """`args` are those of `table.build`."""
        if not programs:
            return
        words, aligned = table.build(*args)
        known = self._launchers.by_alignment
        launch, _tensor_maps, device = known.get(aligned) or known.setdefault(aligned, self._prepare(aligned))
        launch(programs, current_stream(device), [array("q", words).tobytes()])
