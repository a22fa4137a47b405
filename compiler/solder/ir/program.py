"""A program: steps that run in order. Every pass takes one and returns one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from solder.ir.effects import Check, Effect, Scatter, Store
from solder.ir.index import Index, Symbol, Var, volume
from solder.ir.mask import Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Node, find, walk
from solder.ir.values import Contraction, Dot, Load, Reduce, Scan, Value


@dataclass(frozen=True)
class Handle:
    """A run-time object that kernels cannot look into: a float, a tuple of results, a sparse tensor."""

    name: str


Variable = Buffer | Symbol | Handle


@dataclass(frozen=True)
class Tiling:
    """How a kernel's loops map to the machine."""

    blocks: tuple[int, ...]
    """For each of the kernel's axes and then each reduced axis, the elements handled together. 1 means a scalar."""
    warps: int = 1
    stages: int = 1
    row_group: int = 1
    """Consecutive programs go down this many rows of tiles before they move across, to share operands in L2."""
    tf32: bool = False
    tma: bool = False
    """A matmul's tiles go through the copy engine, where their layouts allow it."""
    resident: int = 0
    """If not 0, a matmul has only this many programs, and each loops over tiles."""
    halved: bool = False
    """A matmul's epilogue takes half of the columns at a time, and so half of the registers and shared memory."""
    wide: bool = False
    """Indices need 64 bits."""
    peeled: bool = False
    """Full blocks of the last axis have code of their own, as a mask at an odd size would make accesses narrow."""
    backwards: bool = False
    """The last program comes first."""
    early: bool = False
    """The kernel is launched while the one before it still runs, and waits for that one itself."""
    grain: int = 0
    """A CPU uses threads from this many points on, and never if it is 0."""
    room: int = 0
    """On a CPU, the elements that are set aside for each value that is kept between sweeps."""
    cuts: tuple[Index, ...] = ()
    """On a CPU, the rising positions along the axis of the vector loop at which a loop of its own begins."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """For every point of `axes`, have the effects. All loads see memory as it was before the kernel."""

    axes: tuple[Var, ...]
    reduced: tuple[Var, ...]
    effects: tuple[Effect, ...]
    origins: tuple[str, ...]
    """The names of the ATen operations that it computes."""
    tiling: Tiling | None = None
    limit: tuple[Mask, Kernel] | None = None
    """The run-time sizes for which this kernel is good, and the one that runs in its place at any others."""

    @cached_property
    def stores(self) -> tuple[Store, ...]:
        return tuple(effect for effect in self.effects if isinstance(effect, Store))

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return tuple(effect for effect in self.effects if isinstance(effect, Check))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk(self.effects))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Load))

    @cached_property
    def contractions(self) -> tuple[Reduce | Dot, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Reduce | Dot))

    @cached_property
    def dot(self) -> Dot | None:
        return next((node for node in self.contractions if isinstance(node, Dot)), None)

    @cached_property
    def depths(self) -> dict[Node, int]:
        """For each node, the sweeps over the reduced axes that must end before it is known."""
        depth: dict[Node, int] = {}
        for node in self.nodes:
            depth[node] = max((depth[child] for child in node.children), default=0) + isinstance(node, Contraction)
        return depth

    @cached_property
    def scans(self) -> bool:
        return any(isinstance(node, Scan) for node in self.nodes)

    @property
    def may_collide(self) -> bool:
        return any(store.may_collide for store in self.stores)

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(load.view.buffer for load in self.loads))

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(store.view.buffer for store in self.stores))

    @property
    def points(self) -> int:
        depth = sum(axis.size.hint for axis in self.reduced) if self.dot else volume(self.reduced).hint
        return volume(self.axes).hint * depth

    @property
    def blocks(self) -> dict[Var, int]:
        assert self.tiling
        return dict(zip(self.axes + self.reduced, self.tiling.blocks, strict=True))

    def reads_only_where_it_writes(self, buffer: Buffer, store: Store) -> bool:
        """Whether `store` may overwrite `buffer`: no point reads an element that another point writes."""
        loads = [load for load in self.loads if load.view.buffer.root is buffer.root]
        if loads and (isinstance(store, Scatter) or (self.dot and set(loads) & set(self.dot.children))):
            return False
        return all(load.view.buffer is buffer and load.address is store.address for load in loads)


@dataclass(frozen=True, eq=False)
class Call:
    """A call on the host. Arguments are views, indices, handles and literals, in any nesting of lists."""

    function: Callable[..., Any] | Handle
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    result: Variable | None = None
    mutates: tuple[Buffer, ...] = ()
    fallback: str | None = None
    """The name of the operation that this call runs in ATen, unless it is mere bookkeeping."""
    guards: bool = False
    """It may refuse sizes or data for which later steps are not built."""
    may_alias: bool = True
    """Its result may share memory with an argument."""

    @cached_property
    def reads(self) -> tuple[Buffer | Handle, ...]:
        return variables_in((self.function, self.args, list(self.kwargs.values())))

    @property
    def writes(self) -> tuple[Variable, ...]:
        return self.mutates if self.result is None else (self.result, *self.mutates)


@dataclass(frozen=True, eq=False)
class Matmul:
    """A matrix product in both its spellings, a kernel and calls to ATen, until one is chosen."""

    op: str
    products: tuple[tuple[View, View], ...]
    bias: View | None
    kernel: Kernel
    calls: tuple[Call, ...]

    @property
    def reads(self) -> tuple[Buffer | Handle, ...]:
        return tuple(dict.fromkeys(item for call in self.calls for item in call.reads))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.kernel.writes


@dataclass(frozen=True, eq=False)
class Allocate:
    buffer: Buffer
    reads = ()

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.buffer,)


@dataclass(frozen=True, eq=False)
class Release:
    reads: tuple[Buffer | Handle, ...]
    writes = ()


Step = Kernel | Call | Matmul | Allocate | Release


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Variable, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Any, ...]
    refusals: tuple[str, ...] = ()
    """Why each fusion that was considered did not happen."""

    @cached_property
    def borrowed(self) -> frozenset[Variable]:
        """The inputs and the results of calls. The program allocates every other buffer."""
        return frozenset((*self.inputs, *(s.result for s in self.steps if isinstance(s, Call) and s.result)))

    @cached_property
    def returned(self) -> tuple[Buffer | Handle, ...]:
        return variables_in(self.outputs)

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def fallbacks(self) -> list[str]:
        return [step.fallback for step in self.steps if isinstance(step, Call) and step.fallback]


def define(view: View, value: Value, origin: str, reduced: tuple[Var, ...] = ()) -> Kernel:
    """The kernel that fills a view, from a value in terms of `view.index`."""
    return Kernel(axes_of(view.index), reduced, (Store(view, view.index, value.to(view.dtype)),), (origin,))


def axes_of(index: tuple[Index, ...]) -> tuple[Var, ...]:
    return tuple(find(Var, index))


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        items = [map_leaves(function, item) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return function(argument)


def variables_in(argument: Any) -> tuple[Buffer | Handle, ...]:
    found = (leaf for leaf in leaves(argument) if isinstance(leaf, View | Handle))
    return tuple(dict.fromkeys(leaf.buffer if isinstance(leaf, View) else leaf for leaf in found))
