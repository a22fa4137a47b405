"""What the passes and the printers may ask of a template."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from solder.ir.effects import Access
    from solder.ir.index import Index
    from solder.ir.program import Kernel


class Template(ABC):
    """A way to print a kernel around a main loop that feeds the tensor cores. Its slots hold ordinary IR.

    Such a kernel has its tiling from its config. Fusion adds nothing to it but an epilogue: elementwise work on its
    results.
    """

    name: str

    @abstractmethod
    def addressed(self, kernel: Kernel, external: Container[object]) -> Kernel:
        """The kernel with each access either flat or by TMA. The `external` buffers may lie at any address."""

    @abstractmethod
    def tma_block(self, kernel: Kernel, access: Access) -> list[int]:
        """The shape of what one TMA access moves."""

    def grid(self, kernel: Kernel) -> Index | None:
        """The number of programs, unless there is one for each block."""
        return None

    @abstractmethod
    def print_triton(self, kernel: Kernel) -> str: ...
