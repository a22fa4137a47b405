"""A program is a list of steps: kernels, combos of them, host calls, undecided matmuls, allocations and releases."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from solder.ir.effects import Access, Check, Effect, PartialSum, Scatter, Store
from solder.ir.index import Index, Symbol, Var, volume
from solder.ir.mask import Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Node, find, leaves, walk
from solder.ir.template import Template
from solder.ir.tiling import Tiling
from solder.ir.values import Dot, Load, Reduce, Reduction, Scan, Value


@dataclass(frozen=True)
class Handle:
    """A run-time object that kernels cannot look into: a float, a tuple of results, a sparse tensor."""

    name: str


Variable = Buffer | Symbol | Handle
T = TypeVar("T", bound=Tiling)


class SizeDispatch(NamedTuple):
    """A kernel is valid only at the run-time sizes that satisfy `condition`. At all others, `otherwise` runs."""

    condition: Mask
    otherwise: Kernel


@dataclass(frozen=True, eq=False)
class Kernel:
    """Performs its effects at every point of `axes`. All loads see memory as it was before the kernel."""

    axes: tuple[Var, ...]
    reduced: tuple[Var, ...]
    effects: tuple[Effect, ...]
    origins: tuple[str, ...]
    """The names of the ATen operations that it computes."""
    tiling: Tiling | None = None
    dispatch: SizeDispatch | None = None
    template: Template | None = None
    inner: tuple[Var, ...] = ()
    """A template's axes that fit one block, such as attention's head. An effect runs over those that it varies with."""

    @property
    def every_axis(self) -> tuple[Var, ...]:
        return self.axes + self.reduced + self.inner

    def tiling_as(self, kind: type[T]) -> T:
        assert isinstance(self.tiling, kind)
        return self.tiling

    @cached_property
    def stores(self) -> tuple[Store, ...]:
        return tuple(effect for effect in self.effects if isinstance(effect, Store))

    @cached_property
    def partial_sums(self) -> tuple[PartialSum, ...]:
        return tuple(effect for effect in self.effects if isinstance(effect, PartialSum))

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return tuple(effect for effect in self.effects if isinstance(effect, Check))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk(self.effects))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Load))

    @property
    def accesses(self) -> tuple[Access, ...]:
        return *self.loads, *self.stores

    @cached_property
    def reductions(self) -> tuple[Reduce | Dot, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Reduce | Dot))

    @cached_property
    def dots(self) -> tuple[Dot, ...]:
        return tuple(node for node in self.reductions if isinstance(node, Dot))

    @cached_property
    def main_loop_loads(self) -> frozenset[Load]:
        """What the tensor cores' operands are made from. Several programs read each element."""
        return frozenset(find(Load, self.dots))

    @cached_property
    def reduction_depth(self) -> dict[Node, int]:
        """For each node, how many reduction loops must finish before it can be computed."""
        depth: dict[Node, int] = {}
        for node in self.nodes:
            depth[node] = max((depth[child] for child in node.children), default=0)
            if isinstance(node, Reduction):
                depth[node] += 1
        return depth

    @cached_property
    def has_scan(self) -> bool:
        return any(isinstance(node, Scan) for node in self.nodes)

    @property
    def may_collide(self) -> bool:
        return any(isinstance(store, Scatter) and store.may_collide for store in self.stores)

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(load.view.buffer for load in self.loads))

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(store.view.buffer for store in self.stores))

    @property
    def points(self) -> int:
        """The iterations of the whole loop nest, by the size hints."""
        # A template's loops run one after the other.
        terms = sum(axis.size.hint for axis in self.reduced) if self.template else volume(self.reduced).hint
        return volume(self.axes).hint * terms

    @property
    def blocks(self) -> dict[Var, int]:
        assert self.tiling
        return dict(zip(self.every_axis, self.tiling.blocks, strict=True))

    def runs_over_every_axis(self, access: Access) -> bool:
        return access.address.free.issuperset(self.every_axis)

    def reads_only_where_it_writes(self, buffer: Buffer, store: Store) -> bool:
        """Whether `store` may overwrite `buffer`: no point reads an element that another point writes."""
        loads = [load for load in self.loads if load.view.buffer.root is buffer.root]
        if loads and (isinstance(store, Scatter | PartialSum) or not self.main_loop_loads.isdisjoint(loads)):
            return False
        return all(load.view.buffer is buffer and load.address is store.address for load in loads)


@dataclass(frozen=True, eq=False)
class Combo:
    """Independent tiled kernels with equal warps, which share one launch. Each takes a range of its programs."""

    parts: tuple[Kernel, ...]

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for part in self.parts for buffer in part.reads))

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for part in self.parts for buffer in part.writes))

    @property
    def origins(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(origin for part in self.parts for origin in part.origins))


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
    is_assertion: bool = False
    """Later steps rely on a run-time assertion, and must not be moved above it."""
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
    """A matrix product, both as a kernel and as ATen calls, until the `matmul` pass chooses one."""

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


Step = Kernel | Combo | Call | Matmul | Allocate | Release


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Variable, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Any, ...]
    refusals: tuple[str, ...] = ()
    """Why each fusion that was considered did not happen."""
    saved: int = 0
    """How many of the last outputs go to the backward pass, and not to the caller."""

    @cached_property
    def external(self) -> frozenset[Variable]:
        """The inputs and the results of calls. The program allocates every other buffer."""
        results = (step.result for step in self.steps if isinstance(step, Call) and step.result)
        return frozenset((*self.inputs, *results))

    @cached_property
    def returned(self) -> tuple[Buffer | Handle, ...]:
        return variables_in(self.outputs)

    @property
    def launches(self) -> list[Kernel | Combo]:
        return [step for step in self.steps if isinstance(step, Kernel | Combo)]

    @property
    def kernels(self) -> list[Kernel]:
        """Those in combos too."""
        return [kernel for step in self.launches for kernel in (step.parts if isinstance(step, Combo) else (step,))]

    @property
    def fallbacks(self) -> list[str]:
        return [step.fallback for step in self.steps if isinstance(step, Call) and step.fallback]


def define(view: View, value: Value, origin: str, reduced: tuple[Var, ...] = ()) -> Kernel:
    """The kernel that fills a view, from a value in terms of `view.index`."""
    return Kernel(axes_of(view.index), reduced, (Store(view, view.index, value.to(view.dtype)),), (origin,))


def axes_of(index: tuple[Index, ...]) -> tuple[Var, ...]:
    return tuple(find(Var, index))


def variables_in(argument: Any) -> tuple[Buffer | Handle, ...]:
    found = (leaf for leaf in leaves(argument) if isinstance(leaf, View | Handle))
    return tuple(dict.fromkeys(leaf.buffer if isinstance(leaf, View) else leaf for leaf in found))
