"""Calls to custom operators and Triton kernels that write to their arguments."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import fx

from solder.frontend.mutation import Mutation, Part, mutation_of
from solder.frontend.torch_private import OpOverload, positional_names, tree_leaves
from solder.ir.memory import Buffer, View, replace_buffers_in_views
from solder.ir.program import Call, Handle
from solder.lower.builder import Builder
from solder.lower.in_place import InPlace
from solder.lower.rule import Unsupported
from solder.runtime import tensors

Moves = dict[Buffer, Buffer]


class Mutations:
    def __init__(
        self,
        builder: Builder,
        values: dict[fx.Node, Any],
        lowered: Callable[[Any], Any],
        update: Callable[[fx.Node, fx.Node], View],
    ) -> None:
        self._builder, self._values, self._lowered, self._update = builder, values, lowered, update
        self._write_backs: dict[fx.Node, Moves] = {}

    def lower(self, node: fx.Node, updated: set[Buffer]) -> Any:
        """Lowers such a call, or a scatter that it made needless. What it changes is added to `updated`."""
        if moves := self._write_backs.get(node):
            base = replace_buffers_in_views(self._lowered(node.args[0]), moves)
            if isinstance(base, View) and base.buffer in moves.values() and node not in self._builder.under_as_strided:
                return base
        if not (mutation := mutation_of(node)):
            raise Unsupported
        written = [self._values[base] for base in tree_leaves(list(mutation.written.values())) if base]
        if not all(isinstance(view, View) for view in written):
            raise Unsupported
        arguments = {name: self._argument(item) for name, item in mutation.arguments.items()}
        moves = {old: self._memory_for(node, mutation, old) for old in dict.fromkeys(view.buffer for view in written)}
        updated.update(buffer.root for buffer in moves.values())
        # The arguments that it only reads move too, so that they overlap the others as they do in eager.
        arguments = {name: replace_buffers_in_views(item, moves) for name, item in arguments.items()}
        results = self._call(node, mutation.op, arguments, tuple(moves.values()), mutation.written)
        return results | {
            key: replace_buffers_in_views(self._lowered(bases), moves) for key, bases in mutation.written.items()
        }

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(self._argument, argument))
        if not isinstance(argument, Part):
            return self._lowered(argument)
        base, example = self._values[argument.base], argument.example
        offset = self._builder.index(example.storage_offset() - argument.base.meta["val"].storage_offset())
        return View(base.buffer, *self._builder.layout(example), base.offset + offset)

    def _memory_for(self, node: fx.Node, mutation: Mutation, buffer: Buffer) -> Buffer:
        in_place = InPlace(node, mutation, buffer, self._values)
        memory = buffer if in_place.is_safe() else None
        if update := in_place.pending_update():
            with suppress(Unsupported):
                memory = self._update(*update).buffer
        if memory is None:
            memory = buffer.replace(name=self._builder.name(), base=None)
            self._builder.steps.append(Call(tensors.duplicate, (buffer.whole,), result=memory, may_alias=False))
            return memory
        for scatter in in_place.write_backs:
            self._write_backs.setdefault(scatter, {})[buffer] = memory
        return memory

    def _call(
        self, node: fx.Node, op: Any, arguments: dict[str, Any], mutates: tuple[Buffer, ...], written: dict[Any, Any]
    ) -> dict[Any, Any]:
        """The operator's own results, by position."""
        builder, result = self._builder, Handle(self._builder.name())
        if not isinstance(op, OpOverload):
            settings = {
                key: self._lowered(item)
                for key, item in node.kwargs.items()
                if key not in ("kwargs", "tensors_to_clone")
            }
            passed = builder.constant(op), list(arguments.items())
            builder.steps.append(Call(tensors.launch, passed, settings, result, mutates, op.__name__))
            return {}
        args = tuple(arguments.pop(name) for name in positional_names(op))
        builder.steps.append(Call(op, args, arguments, result, mutates, str(op)))
        results = {}
        for user in node.users:
            if (position := user.args[1]) not in written:
                is_alone = len(node.meta["val"]) - len(written) == 1
                item = result if is_alone else Handle(builder.name())
                if not is_alone:
                    builder.call(tensors.item, (result, position), item)
                results[position] = builder.result(item, user.meta.get("val"), user, None)
        return results
