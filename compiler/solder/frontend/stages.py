"""Cuts a graph between its last update of an input and its next use of that input, if autograd records the update.

A compiled graph is one node to autograd, so the gradient of such a use would never pass through the updated input.
"""

import itertools
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.passes.split_module import split_module

from solder.frontend import torch_private as private
from solder.frontend.sizes import Sizes

_serial_numbers = itertools.count()


def compile_in_stages(module: fx.GraphModule, inputs: Sequence[Any], backend: Callable[..., Any]) -> Any:
    examples = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    if not any(map(private.has_recorded_update, examples)):
        return backend(module, inputs)
    run = _FakeRun(module, inputs)
    if run.last_updates and not run.begins_and_ends_with_grad:  # torch would make the updates in the wrong mode.
        return module.forward
    if not (cuts := _cuts(run)):
        return backend(module, inputs)
    whole = split_module(module, module, lambda node: sum(cut < node for cut in cuts), keep_original_order=True)
    for name, stage in list(whole.named_children()):
        # Dynamo describes each stage's inputs and guards on them. It need not look inside again.
        opaque = torch.compiler.allow_in_graph(with_own_code(stage))
        delattr(whole, name)
        setattr(whole, name, torch.compile(with_own_code(opaque), backend=partial(backend, is_stage=True)))
    return private.nested_compilation()(whole.forward)


def rewrites_history(module: fx.GraphModule, updated: Sequence[int]) -> bool:
    """Whether torch would record an update of a non-leaf input that eager hides, as through `.data` or `detach()`."""
    inputs = module.graph.find_nodes(op="placeholder")
    examples = [inputs[position].meta.get("example_value") for position in updated]
    return any(base.grad_fn and not private.has_recorded_update(base) for base in _bases(examples).values())


def with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo counts recompiles by code object, and notes which sizes vary by its name. This one shares neither."""

    def call(*args: Any) -> Any:
        return function(*args)

    code = call.__code__.replace(co_name=f"call_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)


class _FakeRun(fx.Interpreter):
    """Finds out which updates autograd records. Dynamo's examples show only the state at the end."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        super().__init__(module)
        self.last_updates: dict[int, fx.Node] = {}
        self.uses: dict[fx.Node, set[int]] = {}
        with private.fresh_fake_mode() as mode, torch.set_grad_enabled(began := torch.is_grad_enabled()):
            fakes = private.tree_map_only(Tensor, mode.from_tensor, list(inputs))
            self._watched = _bases(fakes)
            self.run(*private.tree_map_only(torch.SymInt, Sizes.hint, fakes))
            self.begins_and_ends_with_grad = began and torch.is_grad_enabled()

    def run_node(self, node: fx.Node) -> Any:
        operands = _bases(self.fetch_args_kwargs_from_env(node))
        histories = {key: base.grad_fn for key, base in self._watched.items() if key in operands}
        result = super().run_node(node)
        self.last_updates |= {key: node for key, old in histories.items() if operands[key].grad_fn is not old}
        self.uses[node] = set() if node.op == "output" else set(histories)
        return result


def _cuts(run: _FakeRun) -> list[fx.Node]:
    """The updates that end a stage. Several inputs share one cut if none is used before all are updated."""
    cuts: list[fx.Node] = []
    pending: dict[int, fx.Node] = {}
    for node, used in run.uses.items():
        if used & pending.keys():
            cuts.append(max(pending.values()))
            pending.clear()
        pending |= {key: node for key in used if run.last_updates.get(key) is node}
    return cuts


def _bases(values: Any) -> dict[int, Tensor]:
    """By identity, what each tensor is a view of, or the tensor itself."""
    bases = [private.base(leaf) for leaf in private.tree_leaves(values) if isinstance(leaf, Tensor)]
    return {id(base): base for base in bases}
