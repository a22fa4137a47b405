"""Stores what a graph from Dynamo was compiled to, so that another process need not trace it again."""

import io
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, fx

from solder.errors import summary
from solder.frontend import torch_private as private
from solder.frontend.editing import example
from solder.frontend.identity import (
    Unidentifiable,
    describe_graph,
    describe_settings,
    devices_of,
    kernel_settings,
    lifted_tensors,
)

_log = logging.getLogger("solder.cache")

Compiler = Callable[[fx.GraphModule, Sequence[Any]], Any]


class Store(Protocol):
    def key(self, description: object, devices: Sequence[torch.device]) -> str: ...

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None: ...

    def discard(self, key: str) -> None: ...


class Loaded(NamedTuple):
    compiled: Callable[..., Any]
    mutated: list[int]


@dataclass
class _Record:
    forward: Any = None
    backward: Any = None
    backward_module: bytes = b""
    zeros: "_Zeros | None" = None
    wrapping: private.Wrapping | None = None
    mutated: Sequence[int] = ()
    guards: Sequence[Any] = ()
    """The conditions on dynamic sizes that compiling added to Dynamo's."""
    knowledge: str = ""
    """What was known of the sizes after those."""

    def load_backward_module(self) -> fx.GraphModule:
        with private.outside_tracing():  # Compiled autograd asks while it traces, and the module may hold constants.
            module: fx.GraphModule = pickle.loads(self.backward_module)
        return module


class Entry:
    """One graph's place in a store. It watches a compilation, and is written once both passes have been compiled.

    Without a store, or if the graph cannot be identified, it does nothing.
    """

    def __init__(self, store: Store | None, graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
        self._store, self._record, self._is_waiting = store, _Record(), False
        self._lifted = list(lifted_tensors(graph).values())
        self._kernel_settings = kernel_settings()
        if store:
            try:
                self._key = store.key((describe_graph(graph, inputs), describe_settings()), devices_of(graph))
            except Unidentifiable as reason:
                self._give_up(f"it depends on {reason}")
            else:
                self._symbols = list(private.current_shape_env().var_to_range)
                self._known_guards = len(private.current_shape_env().guards)

    def _give_up(self, reason: str) -> None:
        _log.info("a graph is not stored, as %s", reason)
        self._store = None

    def load(self) -> Loaded | None:
        if not self._store or (content := self._store.read(self._key)) is None:
            return None
        try:
            return self._restore(pickle.loads(content))
        except Exception as error:  # Its kernels may be gone, or fail to build. Compiling repairs or reports that.
            _log.info("a stored graph is compiled again, after %s", summary(error))
            self._store.discard(self._key)
            return None

    def _restore(self, record: _Record) -> Loaded:
        assert record.wrapping
        shape_env = private.current_shape_env()
        # The key includes the first sizes, so the guards hold. Asking makes Dynamo check them on later calls.
        if not all(map(shape_env.evaluate_expr, record.guards)) or self._knowledge() != record.knowledge:
            raise ValueError("its guards do not lead to what it assumes of the sizes")
        record.forward._boxed_call = True
        backward = record.backward and self._guard_settings(record)
        boxed = record.wrapping.apply(record.forward, backward, record.load_backward_module)
        lifted = self._lifted
        return Loaded(lambda *args: boxed([*lifted, *args]), list(record.mutated))

    def _guard_settings(self, record: _Record) -> Callable[[list[Any]], Any]:
        """A backward pass follows the settings of its first run. The stored one was compiled with the forward's."""

        @cache
        def chosen() -> Any:
            if kernel_settings() == self._kernel_settings:
                return record.backward
            assert self._store and record.zeros
            self._store.discard(self._key)
            in_aten, fill = record.load_backward_module(), record.zeros.fill
            return lambda args: in_aten(*fill(args))

        def run(args: list[Any]) -> Any:
            return chosen()(args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _knowledge(self) -> str:
        """Of the sizes that Dynamo guards. torch can narrow a range without a guard."""
        shape_env = private.current_shape_env()
        symbols = [symbol for symbol in self._symbols if not shape_env.is_unbacked_symint(symbol)]
        replaced = list(map(shape_env.replace, symbols))  # First, as following a replacement narrows the ranges.
        return str((replaced, [shape_env.var_to_range[symbol] for symbol in symbols]))

    @contextmanager
    def watch_tracing(self) -> Iterator[None]:
        if not self._store:
            yield
            return
        aliasing = private.count_aliasing_guards()
        with private.record_wrapping() as wrappings:
            yield
        if len(wrappings) != 1 or private.count_aliasing_guards() != aliasing:
            self._give_up("it has effects, or updates inputs that share memory")
            return
        self._record.wrapping, self._record.knowledge = wrappings[0], self._knowledge()
        self._record.guards = [guard.expr for guard in private.current_shape_env().guards[self._known_guards :]]

    def watch_forward(self, compiler: Compiler) -> Compiler:
        def watched(graph: fx.GraphModule, examples: Sequence[Any]) -> Any:
            self._record.forward = compiler(graph, examples)
            return self._record.forward

        return watched

    def watch_backward(self, compiler: Compiler) -> Compiler:
        def watched(graph: fx.GraphModule, examples: Sequence[Any]) -> Any:
            self._record.backward = runner = compiler(graph, examples)
            if self._store and (module := self._pickled(_WithoutExamples(graph))):
                self._record.backward_module, self._record.zeros = module, _Zeros(graph)
            if self._store and self._is_waiting:
                self._write_late()
            return runner

        return watched

    def save(self, mutated: Sequence[int], has_backward: bool) -> None:
        """torch may compile a backward pass only when it first runs."""
        self._record.mutated = mutated
        self._is_waiting = has_backward and self._record.backward is None
        if not self._is_waiting:
            self._write()

    def _write_late(self) -> None:
        if kernel_settings() == self._kernel_settings:
            self._write()
        else:
            self._give_up("torch's settings changed between its forward and backward passes")

    def _write(self) -> None:
        if self._store and (content := self._pickled(self._record)):
            self._store.write(self._key, content)

    def _pickled(self, value: object) -> bytes | None:
        content = io.BytesIO()
        try:
            with private.outside_tracing():
                _Pickler(content).dump(value)
        except (pickle.PicklingError, AttributeError, TypeError, RuntimeError) as error:
            self._give_up(f"it cannot be pickled: {error}")
            return None
        return content.getvalue()


class _Zeros:
    """Makes the gradients that autograd leaves out for a backward pass's kernels, which ATen cannot do without."""

    def __init__(self, backward: fx.GraphModule) -> None:
        inputs = backward.graph.find_nodes(op="placeholder")
        examples = dict(enumerate(example(inputs)))
        # The partitioner passes each dynamic size as an input of its own.
        self._sizes = {one.node.expr: place for place, one in examples.items() if isinstance(one, torch.SymInt)}
        self._layouts = {
            place: (_expressions(one.shape), _expressions(one.stride()), one.dtype, one.device)
            for place, one in examples.items()
            if inputs[place].meta.get("is_optional")
        }

    def fill(self, args: list[Any]) -> list[Any]:
        sizes = {symbol: args[place] for symbol, place in self._sizes.items()}
        for place, (shape, strides, dtype, device) in self._layouts.items():
            if args[place] is None:
                layout = ([n if isinstance(n, int) else int(n.subs(sizes)) for n in part] for part in (shape, strides))
                args[place] = torch.empty_strided(*layout, dtype=dtype, device=device).zero_()
        return args


def _expressions(sizes: Sequence[Any]) -> list[Any]:
    return [size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes]


class _WithoutExamples:
    """Is unpickled as a copy of the module."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild, (attributes, imports) = self.module.__reduce__()
        return rebuild, (attributes | {"meta": {}}, imports)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Refuses what belongs to one compilation or one process."""
        is_fake = isinstance(value, Tensor) and type(value) is not Tensor
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        if is_fake or is_symbolic or isinstance(value, torch.nn.Module):
            raise pickle.PicklingError(f"it holds a {type(value).__name__}")
        if isinstance(value, private.OpOverload):
            return _find_operator, (private.operator_name(value).replace("::", "."),)
        if isinstance(value, private.HigherOrderOperator):
            return _find_operator, (f"higher_order.{value.name()}",)
        return NotImplemented


def _find_operator(path: str) -> Any:
    return attrgetter(path)(torch.ops)
