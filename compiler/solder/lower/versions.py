"""Finds the writes to an input that can be made at once, as those to a cache of keys and values.

torch traces each write as a new version of the whole input, and copies the last one back. The versions can all be the
input itself if none is read after the next write.
"""

import operator
from collections.abc import Iterator
from typing import Any

from torch import fx

from solder.frontend.editing import example, has_known_sizes, is_view
from solder.frontend.sizes import is_size
from solder.frontend.torch_private import OpOverload
from solder.ir.node import leaves
from solder.lower.rule import aten
from solder.lower.scatter import SCATTERS

_VIEW_OF = {aten.slice_scatter.default: aten.slice.Tensor, aten.select_scatter.default: aten.select.int}


def writes_in_place(graph: fx.Graph) -> set[fx.Node]:
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {write for copy in copies for write in _writes_before(copy)}


def _writes_before(copy: fx.Node) -> list[fx.Node]:
    versions: list[Any] = [copy.args[1]]
    while _is_write(versions[-1]):
        versions.append(versions[-1].args[0])
    versions.reverse()
    first, *later = versions
    if not later or first.op != "placeholder" or first is not copy.args[0]:
        return []
    if any(str(example(one).stride()) != str(example(first).stride()) for one in later):
        return []
    updates = [_nested_writes(version) for version in later]
    if not all(_ends_at(version, update, copy) for version, update in zip(versions, updates, strict=False)):
        return []
    readers = [user for _, user in _uses(later[-1]) if user is not copy]
    if any(user.op == "output" or user.target is aten.as_strided.default for user in readers):
        return []
    writes = [write for update in updates for write in update]
    # Slices that nothing reads again are cheaper to write at the end, where those that are overwritten drop out.
    return writes if readers or any(write.target in SCATTERS for write in writes) else []


def _is_write(node: Any) -> bool:
    if not isinstance(node, fx.Node) or not has_known_sizes(example(node)):
        return False
    if node.target not in _VIEW_OF:
        return node.target in SCATTERS
    patch: Any = node.args[1]
    old = patch.args[0] if patch.args and not is_view(patch) else None
    if node.kwargs or not isinstance(old, fx.Node) or not has_known_sizes(example(patch)):
        return False
    is_of_region = _place(old) == (*_place(node.args[0]), (_VIEW_OF[node.target], node.args[2:]))
    return is_of_region and str(example(old).shape) == str(example(patch).shape)


def _place(node: Any) -> tuple[object, ...]:
    """A tensor and the slices taken of it. torch takes a view anew for each use, so nodes cannot be compared."""
    if node.target in _VIEW_OF.values() and not node.kwargs:
        return *_place(node.args[0]), (node.target, node.args[1:])
    return (node,)


def _nested_writes(write: Any) -> list[fx.Node]:
    """A write to a view is followed by one that puts the view back, for each step to the input. The first is first."""
    is_nested = write.target in _VIEW_OF and _is_write(patch := write.args[1]) and len(patch.users) == 1
    return [*_nested_writes(patch), write] if is_nested else [write]


def _uses(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """The node or a view of it, and a user that may need its memory."""
    for user in node.users:
        if (is_view(user) and user.target is not aten.as_strided.default) or user.target is operator.getitem:
            yield from _uses(user)
        elif not is_size(example(user)) or user.target is aten._local_scalar_dense.default:
            yield node, user


def _ends_at(version: fx.Node, update: list[fx.Node], copy: fx.Node) -> bool:
    """Whether nothing needs the version once the update has begun."""
    for view, user in _uses(version):
        is_destination = (
            user.args[:1] == (view,) and [*leaves((user.args, list(user.kwargs.values())))].count(view) == 1
        )
        is_plain_read = isinstance(user.target, OpOverload) and not is_view(user) and not user.is_impure()
        if not (is_destination if user is copy or user in update else is_plain_read and user < update[0]):
            return False
    return True
