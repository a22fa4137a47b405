"""Decides whose memory a custom operator or Triton kernel writes to: its argument's own, if nothing can tell."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import fx

from solder.frontend.editing import is_view
from solder.frontend.mutation import Mutation, mutation_of
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import tree_leaves
from solder.ir.memory import Buffer, View
from solder.lower.rule import aten

_SCATTERS = (aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter)


class InPlace:
    """One call, and one buffer that it changes. `values` are those of the nodes before the call."""

    def __init__(self, node: fx.Node, mutation: Mutation, buffer: Buffer, values: Mapping[fx.Node, Any]) -> None:
        self._node, self._buffer, self._values = node, buffer, values
        keys = [
            key
            for key, bases in mutation.written.items()
            if any(base and values[base].buffer is buffer for base in tree_leaves(bases))
        ]
        self._results = [user for user in node.users if user.args[1] in keys]
        self.write_backs = {one for one in _reach(self._results, _goes_back) if _is_scatter(one)}
        """If the argument is a view, torch scatters the changed copy into the base. In place, that is done already."""

    def is_safe(self) -> bool:
        holders = self._holders(self._buffer)
        if self._is_read_later(holders):
            return False
        outside = [holder for holder in holders if holder.op in ("placeholder", "get_attr")]
        # The caller may change an input again before the backward pass, which expects a copy.
        is_saved = any(one.meta.get("is_saved") for one in _reach(self._results, _may_alias))
        return not outside or (not is_saved and all(_final_copy(holder) for holder in outside))

    def pending_update(self) -> tuple[fx.Node, fx.Node] | None:
        """If the buffer holds an input's new values, and can go there now: the final `copy_`, and the buffer's node."""
        holders = self._holders(self._buffer)
        source, aliases = holders[0], _reach(self._results, _may_alias)
        if source.op != "call_function" or self._values[source] is not self._buffer.whole:
            return None
        if any(user.op == "output" for one in aliases for user in one.users):
            return None
        later = _reach(aliases, lambda one, user: _may_alias(one, user) or user.args[:1] == (one,))
        for copy in (user for one in later for user in one.users if user.target is aten.copy_.default):
            home = self._values.get(copy.all_input_nodes[0])
            if not isinstance(home, View) or home.buffer.replace(name=self._buffer.name) is not self._buffer:
                continue
            if home is home.buffer.whole and not self._is_read_later(self._holders(home.buffer)):
                return copy, source
        return None

    def _holders(self, buffer: Buffer) -> list[fx.Node]:
        def holds(value: Any) -> bool:
            if isinstance(value, list | dict):
                return any(map(holds, tree_leaves(value)))
            return isinstance(value, View) and value.buffer.root is buffer.root

        return [node for node, value in self._values.items() if holds(value)]

    def _is_read_later(self, holders: list[fx.Node]) -> bool:
        for old in _reach(holders, lambda _, user: is_view(user)):
            for user in old.users:
                is_past = user in self._values or user is self._node
                overwrites = user.target is aten.copy_.default or user in self.write_backs
                reads_layout = is_view(user) or str(user.target).startswith("aten.sym_")
                if not (is_past or reads_layout or (overwrites and user.args[1] is not old)):
                    return True
        return False


def _reach(start: Iterable[fx.Node], follows: Callable[[fx.Node, fx.Node], bool]) -> list[fx.Node]:
    found, pending = dict.fromkeys(start), list(start)
    while pending:
        node = pending.pop()
        new = [user for user in node.users if user not in found and follows(node, user)]
        found |= dict.fromkeys(new)
        pending += new
    return list(found)


def _is_scatter(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _SCATTERS


def _goes_back(node: fx.Node, user: fx.Node) -> bool:
    """Whether `user` is a step from a changed view back to its base."""
    if is_view(user):  # The inverse of a reshape or a transposition.
        before, after = node.meta["val"], user.meta["val"]
        return not isinstance(after, list | tuple) and Sizes.hint(before.numel()) == Sizes.hint(after.numel())
    is_listed = user.target is operator.getitem and isinstance(node.meta["val"], list | tuple)
    return is_listed or (_is_scatter(user) and user.args[1] is node)


def _may_alias(node: fx.Node, user: fx.Node) -> bool:
    return is_view(user) or user.target is operator.getitem or _goes_back(node, user) or bool(mutation_of(user))


def _final_copy(source: fx.Node) -> bool:
    return any(user.target is aten.copy_.default and user.args[0] is source for user in source.users)
