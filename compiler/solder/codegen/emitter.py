"""What the Triton and C++ printers share: naming values, scoping them, and ordering a reduction's passes."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.ir.effects import Check, Effect, Store
from solder.ir.index import Atom, FloorDiv, Index, Mod, Symbol, Var, nonnegative
from solder.ir.mask import ALWAYS, Mask
from solder.ir.memory import Buffer
from solder.ir.node import Node, find, walk
from solder.ir.printer import comparison, polynomial
from solder.ir.program import Kernel
from solder.ir.values import Contraction, Dot, Indirect, Load, MaskValue, Reduce, Scan, Value


class Pass(NamedTuple):
    """One sweep over the reduced axes."""

    contractions: list[Reduce | Dot]
    effects: list[Effect]

    @property
    def roots(self) -> list[Node]:
        return [*(child for node in self.contractions for child in node.children), *self.effects]


def passes(kernel: Kernel) -> tuple[list[Pass], list[Effect]]:
    """The sweeps, and the effects that follow them. Stores come last, so every load sees the old memory."""
    depth, contractions = kernel.depths, kernel.contractions
    deepest = max((depth[node] for node in contractions), default=0)
    sweeps = [Pass([node for node in contractions if depth[node] == level + 1], []) for level in range(deepest)]
    everywhere = kernel.may_collide and bool(kernel.reduced)
    inner = [effect for effect in kernel.effects if everywhere or any(axis.inner for axis in effect.free)]
    if inner:
        if max(depth[effect] for effect in inner) == deepest:
            sweeps.append(Pass([], []))
        sweeps[-1].effects.extend(inner)
    return sweeps, [effect for effect in kernel.effects if effect not in inner]


def kernel_name(kernel: Kernel) -> str:
    return "_".join(["solder", *dict.fromkeys(origin.strip("_") for origin in kernel.origins[-4:])])


def parameters(kernel: Kernel) -> dict[Buffer | Symbol, str]:
    """One pointer for each storage, also when it is both read and written, and then the sizes.

    The names follow position alone, so equal kernels have equal text wherever they stand in a graph.
    """
    names: dict[Buffer | Symbol, str] = {}
    boxed = boxes(kernel)
    accesses: list[Load | Store] = [*kernel.loads, *kernel.stores]
    for number, buffer in enumerate(dict.fromkeys(access.view.buffer for access in accesses if access not in boxed)):
        names[buffer] = f"{'in' * (buffer in kernel.reads)}{'out' * (buffer in kernel.writes)}{number}"
    symbols = find(Symbol, [*kernel.effects, *(axis.size for axis in kernel.axes + kernel.reduced)])
    return names | {symbol: f"size{number}" for number, symbol in enumerate(symbols)}


def boxes(kernel: Kernel) -> dict[Load | Store, str]:
    """The last parameters of a tiled kernel: one for each access that `schedule.boxes` gave to the copy engine."""
    accesses: list[Load | Store] = [*kernel.loads, *kernel.stores]
    return {access: f"box{n}" for n, access in enumerate(one for one in accesses if one.view.rank > 1)}


class Emitter:
    """Gives each node one name, in the outermost scope that has all that the node needs."""

    DIVIDE: str
    """Integer division, which truncates on both targets."""

    def __init__(self, kernel: Kernel) -> None:
        assert kernel.tiling
        self.kernel, self.tiling, self.blocks = kernel, kernel.tiling, kernel.blocks
        self.parameters = parameters(kernel)
        self.names: ChainMap[Node, str] = ChainMap({ALWAYS: ""})
        self.names.update(self.parameters.items())
        self.carries: dict[Scan, str] = {}
        """What each scan of the current loop has come to before this turn."""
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
        if opening:
            self.line(opening)
        self.names, self.indent = self.names.new_child(), self.indent + bool(opening)
        yield
        self.names, self.indent = self.names.parents, self.indent - bool(opening)
        if closing:
            self.line(closing)

    def emit(self, roots: Iterable[Node]) -> None:
        """Emit all that can be computed here. What needs a loop variable or a reduction not yet at hand waits."""
        for node in walk(roots, skip=self.names):
            ready = all(child in self.names for child in node.children)
            if ready and not isinstance(node, Var | Contraction | Store | Check):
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
                return self.let(
                    "m", torch.bool, " & ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
                )
            case MaskValue():
                return self.names[node.mask]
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
        dividend, divisor = (
            self.grouped(atom.dividend),
            self.grouped(atom.size if isinstance(atom, Mod) else atom.divisor),
        )
        if nonnegative(atom.dividend):
            return f"{dividend} {'%' if isinstance(atom, Mod) else self.DIVIDE} {divisor}"
        floored_rest = f"({dividend} % {divisor} + {divisor}) % {divisor}"
        return floored_rest if isinstance(atom, Mod) else f"({dividend} - {floored_rest}) {self.DIVIDE} {divisor}"
