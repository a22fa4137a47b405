"""Interned nodes, and the traversals that every pass is built from."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast, dataclass_transform
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from solder.ir.index import Var

N = TypeVar("N", bound="Node")
Lookup = Callable[["Node"], Any]
_NESTED = (list, tuple)


class Interning(type):
    _live: ClassVar[WeakValueDictionary[tuple[Any, ...], Node]] = WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        node = Interning._live.get(key)
        if node is None:
            node = super().__call__(*fields)
            node.__dict__.update(free=node.find_free(), digest=_digest((cls.__name__, *fields)))
            node = Interning._live.setdefault(key, node)
        return node


def _digest(field: object) -> int:
    if isinstance(field, Node):
        return field.digest
    if isinstance(field, tuple):
        return hash(tuple(map(_digest, field)))
    return field if isinstance(field, int) else _digest_of_text(field)


@lru_cache(maxsize=1 << 12, typed=True)
def _digest_of_text(field: object) -> int:
    return zlib.crc32(str(field).encode())


@dataclass_transform(eq_default=False)
class Node(metaclass=Interning):
    """Nodes with equal fields are one object, so equality is identity and common subexpressions are shared."""

    free: frozenset[Var]
    """The loop variables that the node varies with."""
    digest: int
    """A hash of the structure, equal in every process. It orders nodes that have no name."""
    child_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold its children, singly or in tuples, in the order in which they are computed."""
    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @cached_property
    def children(self) -> tuple[Node, ...]:
        return tuple(leaves([getattr(self, name) for name in self.child_fields]))

    def replace(self, **changes: Any) -> Self:
        return type(self)(*(changes.get(name, getattr(self, name)) for name in self.__match_args__))

    def rebuild(self, new: Lookup) -> Node:
        """This node with each child replaced by `new(child)`. Nodes that can then simplify override this."""
        return self.replace(**{name: map_leaves(new, getattr(self, name)) for name in self.child_fields})

    def find_free(self) -> frozenset[Var]:
        return frozenset().union(*[child.free for child in self.children])


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, _NESTED):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, _NESTED):
        items = [map_leaves(function, item) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return function(argument)


def walk(roots: Iterable[Node], skip: Container[Node] = ()) -> Iterator[Node]:
    """Each node once, children first. Iterative, because a fused kernel can be thousands of nodes deep."""
    seen: set[Node] = set()
    path: list[Node] = []
    unvisited = [iter(list(roots))]  # The roots, then the children of each node on the path.
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen and node not in skip:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(node.children))
                break
        else:
            unvisited.pop()
            if path:
                yield path.pop()


def find(kind: type[N], roots: Iterable[Node]) -> list[N]:
    return [node for node in walk(roots) if isinstance(node, kind)]


def rewrite(roots: Iterable[N], rule: Callable[[Node, Lookup], Node | None]) -> tuple[N, ...]:
    """Rebuild bottom-up. `rule(node, new)` gives a node's replacement, or None to keep it over its new children."""
    roots = tuple(roots)
    done: dict[Node, Node] = {}
    new = done.__getitem__
    for node in walk(roots):
        replacement = rule(node, new)
        if replacement is None:
            unchanged = tuple(map(new, node.children)) == node.children
            replacement = node if unchanged else node.rebuild(new)
        done[node] = replacement
    return tuple(cast(N, done[root]) for root in roots)


def replace_nodes(roots: Iterable[N], replacements: Mapping[Any, Node]) -> tuple[N, ...]:
    return rewrite(roots, lambda node, _: replacements.get(node))


def replace_node(roots: Iterable[N], old: Node, new: Node) -> tuple[N, ...]:
    return replace_nodes(roots, {old: new})
