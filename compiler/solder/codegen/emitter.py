"""What the Triton and C++ printers share: naming values, scoping them, and ordering the reduction loops."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.ir.effects import Access, Check, Effect, Store
from solder.ir.index import Atom, FloorDiv, Index, Mod, Symbol, Var, nonnegative
from solder.ir.mask import ALWAYS, Mask
from solder.ir.memory import Buffer
from solder.ir.node import Node, find, walk
from solder.ir.printer import comparison, polynomial
from solder.ir.program import Kernel
from solder.ir.values import Dot, Indirect, MaskValue, Reduce, Reduction, Scan, Sparse, Value


class ReductionLoop(NamedTuple):
    """One loop over the reduced axes. Softmax has three: for the maximum, for the sum, and for the stores."""

    reductions: list[Reduce | Dot]
    effects: list[Effect]

    @property
    def roots(self) -> list[Node]:
        return [*(child for node in self.reductions for child in node.children), *self.effects]


def reduction_loops(kernel: Kernel) -> tuple[list[ReductionLoop], list[Effect]]:
    """The loops, and the effects that follow them. Stores come last, so every load sees the old memory."""
    depth = kernel.reduction_depth
    deepest = max((depth[node] for node in kernel.reductions), default=0)
    loops = [ReductionLoop([], []) for _ in range(deepest)]
    for node in kernel.reductions:
        loops[depth[node] - 1].reductions.append(node)
    is_serial_scatter = kernel.may_collide and bool(kernel.reduced)
    in_loop = [effect for effect in kernel.effects if is_serial_scatter or any(axis.is_reduced for axis in effect.free)]
    if in_loop:
        if max(depth[effect] for effect in in_loop) == deepest:
            loops.append(ReductionLoop([], []))
        loops[-1].effects.extend(in_loop)
    return loops, [effect for effect in kernel.effects if effect not in in_loop]


def kernel_name(kernel: Kernel) -> str:
    return "_".join(["solder", *dict.fromkeys(origin.strip("_") for origin in kernel.origins[-4:])])


def parameters(kernel: Kernel) -> dict[Buffer | Symbol, str]:
    """One pointer for each storage, also when it is both read and written, and then the sizes.

    The names follow position alone, so equal kernels have equal text wherever they stand in a graph.
    """
    names: dict[Buffer | Symbol, str] = {}
    descriptors = tma_descriptors(kernel)
    buffers = dict.fromkeys(access.view.buffer for access in kernel.accesses if access not in descriptors)
    for number, buffer in enumerate(buffers):
        if buffer not in kernel.writes:
            names[buffer] = f"in{number}"
        else:
            names[buffer] = f"inout{number}" if buffer in kernel.reads else f"out{number}"
    symbols = find(Symbol, [*kernel.effects, *(axis.size for axis in kernel.every_axis)])
    return names | {symbol: f"size{number}" for number, symbol in enumerate(symbols)}


def tma_descriptors(kernel: Kernel) -> dict[Access, str]:
    """A tiled kernel's last parameters: a tensor descriptor for each TMA access. "Box" is CUDA's word for its tile."""
    accesses = (access for access in kernel.accesses if access.view.rank > 1)
    return {access: f"box{number}" for number, access in enumerate(accesses)}


class Emitter:
    """Gives each node one name, in the outermost scope that has all that the node needs."""

    DIVIDE: str
    """Integer division, which truncates on both targets."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.blocks = kernel, kernel.blocks
        self.parameters = parameters(kernel)
        self.names: ChainMap[Node, str] = ChainMap({ALWAYS: ""})
        self.names.update(self.parameters.items())
        self.carries: dict[Scan, str] = {}
        """For each scan in the current loop, the variable that holds its total over the earlier iterations."""
        self.lines: list[str] = []
        self.indent = 1
        self._numbers = itertools.count()

    def assign(self, name: str, dtype: torch.dtype, text: str) -> None:
        raise NotImplementedError

    def value(self, value: Value) -> str:
        raise NotImplementedError

    def clamp(self, index: Indirect) -> str:
        raise NotImplementedError

    def scan(self, scan: Scan) -> str:
        """The name of the scan's value here, having brought its carry up to date."""
        raise NotImplementedError

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def let(self, prefix: str, dtype: torch.dtype, text: str) -> str:
        name = self.fresh(prefix)
        self.assign(name, dtype, text)
        return name

    @contextmanager
    def scope(self, opening: str | None = None, closing: str | None = None) -> Iterator[None]:
        outer_names, outer_indent = self.names, self.indent
        self.names = outer_names.new_child()
        if opening:
            self.line(opening)
            self.indent += 1
        yield
        self.names, self.indent = outer_names, outer_indent
        if closing:
            self.line(closing)

    def emit(self, roots: Iterable[Node]) -> None:
        """Emit all that can be computed here. Nodes that need an unbound axis or unfinished reduction are skipped."""
        for node in walk(roots, skip=self.names):
            ready = all(child in self.names for child in node.children)
            if ready and not isinstance(node, Var | Reduction | Store | Check):
                self.names[node] = self._define(node)

    def start_scans(self, roots: Iterable[Node], finished: Iterable[Node] = ()) -> dict[Scan, str]:
        """Name a carry for each scan that a loop over these roots computes. A later loop computes it again."""
        nodes = walk(roots, skip={*self.names, *finished})
        self.carries = {node: self.fresh("carry") for node in nodes if isinstance(node, Scan)}
        return self.carries

    def index(self, index: Index) -> str:
        self.emit([index])
        return self.names[index]

    def grouped(self, index: Index) -> str:
        text = self.index(index)
        return text if text.isalnum() else f"({text})"

    def _polynomial(self, index: Index) -> str:
        return polynomial(index, self.names.__getitem__)

    def _define(self, node: Node) -> str:
        match node:
            case Index():
                return self._polynomial(node)
            case Mask():
                tests = [comparison(condition, self._polynomial) for condition in node.conditions]
                text = " & ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
                return self.let("m", torch.bool, text)
            case MaskValue():
                return self.names[node.mask]
            case Sparse():
                return self.names[node.value]
            case Scan():
                return self.scan(node)
            case Value():
                return self.let("v", node.dtype, self.value(node))
        assert isinstance(node, Atom)
        return self.let("j", torch.int64, self._atom(node))

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Indirect):
            return self.clamp(atom)
        assert isinstance(atom, FloorDiv | Mod)
        dividend = self.grouped(atom.dividend)
        divisor = self.grouped(atom.size if isinstance(atom, Mod) else atom.divisor)
        if nonnegative(atom.dividend):
            return f"{dividend} {'%' if isinstance(atom, Mod) else self.DIVIDE} {divisor}"
        floored_rest = f"({dividend} % {divisor} + {divisor}) % {divisor}"
        return floored_rest if isinstance(atom, Mod) else f"({dividend} - {floored_rest}) {self.DIVIDE} {divisor}"
