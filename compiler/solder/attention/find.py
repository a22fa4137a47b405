"""Gathers the matmuls that share their scores, and decides which of them can do without storing those."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace

from solder.attention.expand import Producers
from solder.attention.match import Match, match_matmul, score_and_shift
from solder.ir.effects import Store
from solder.ir.index import ONE, FloorDiv, Index, Mod, Var, volume
from solder.ir.memory import Buffer
from solder.ir.node import find, replace_nodes, walk
from solder.ir.program import Matmul, Program, Step
from solder.ir.values import Cast, Dot, Load, Reduce, Sparse, Value, substitute
from solder.schedule.inline import Uses

_FEW_QUERIES = 64


@dataclass(frozen=True)
class Attention:
    """A forward or a backward pass, as stores whose values are written out down to the queries and keys."""

    batch: tuple[Var, ...]
    queries: Var
    keys: Var
    exponential: Value
    stores: tuple[Store, ...]
    replaced: tuple[Step, ...]
    """The steps that these stores make redundant. The last is a matmul, whose place they take."""
    origins: tuple[str, ...]
    one_pass: bool

    @property
    def has_softmax(self) -> bool:
        """The shift is the maximum of the scores, as in a forward pass. A backward pass loads it."""
        return bool(find(Reduce, [self.exponential]))

    @property
    def score(self) -> Value:
        return score_and_shift(self.exponential)[0]

    @property
    def shift(self) -> Value:
        return score_and_shift(self.exponential)[1]

    def replacing(self, replacements: Mapping[Value, Value]) -> "Attention":
        (exponential,) = replace_nodes([self.exponential], replacements)
        return replace(self, exponential=exponential, stores=replace_nodes(self.stores, replacements))

    def substituted(self, mapping: Mapping[Var, Index]) -> "Attention":
        (exponential,) = substitute([self.exponential], mapping)
        return replace(self, exponential=exponential, stores=substitute(self.stores, mapping))


def find_attention(program: Program) -> Iterator[Attention]:
    uses, positions = Uses(program), {step: position for position, step in enumerate(program.steps)}
    previous = start = 0
    for horizon in _horizons(program, uses):
        yield from _find_between(program, positions, start, Producers(program, uses, previous, horizon))
        previous, start = start, horizon + 1


def _horizons(program: Program, uses: Uses) -> list[int]:
    """The last matmul, and the last before each write to an input that has been read, such as a cache of all layers."""
    matmuls = [position for position, step in enumerate(program.steps) if isinstance(step, Matmul)]
    read = (item for item in program.inputs if isinstance(item, Buffer) and uses.readers[item])
    writes = (write for item in read for write in uses.writers[item] if write > uses.readers[item][0])
    counts = {len(matmuls), *(bisect(matmuls, write) for write in writes)}
    return [matmuls[count - 1] for count in sorted(counts) if count]


def _find_between(
    program: Program, positions: Mapping[Step, int], start: int, producers: Producers
) -> Iterator[Attention]:
    matches = [
        found
        for position, step in enumerate(program.steps[start : producers.horizon + 1], start)
        if isinstance(step, Matmul) and producers.is_pure(step, position, program)
        if (found := match_matmul(step, producers))
    ]
    inside = {producers.steps[buffer] for one in matches for buffer in one.intermediates}
    inside.update(one.matmul for one in matches)
    needed = {*program.returned, *(item for step in program.steps if step not in inside for item in step.reads)}
    needed.update(load.view.buffer for one in matches for load in find(Load, [one.result]))

    def can_wait(attention: Attention) -> bool:
        """Whether whatever reads a result before the last matmul can run after it instead."""
        late: set[object] = {store.view.buffer for store in attention.stores}
        first = min(positions[step] for step in attention.replaced)
        for position in range(first, positions[attention.replaced[-1]]):
            step = program.steps[position]
            if not late.isdisjoint((*step.reads, *step.writes)):
                if not producers.can_wait(step, position, program):
                    return False
                late.update(step.writes)
        return late.isdisjoint(load.view.buffer for load in find(Load, attention.stores))

    groups: dict[tuple[Value, bool], list[list[Match]]] = defaultdict(lambda: [[]])
    for one in matches:
        alike = groups[one.exponential, one.one_pass]
        together = _joined([*alike[-1], one], needed, producers)
        if alike[-1] and not (together and can_wait(together)):
            alike.append([])
        alike[-1].append(one)
    for group in (group for alike in groups.values() for group in alike):
        if (attention := _joined(group, needed, producers)) and can_wait(attention):
            needed.difference_update(store.view.buffer for store in attention.stores)
            yield _with_heads_as_rows(_unflattened(attention))


def _joined(matches: Sequence[Match], needed: AbstractSet[object], producers: Producers) -> Attention | None:
    """The matmuls as one pass, which also stores what else the program needs of the scores."""
    first = matches[0]
    intermediates = {buffer: store for one in matches for buffer, store in one.intermediates.items()}
    extra = [store for buffer, store in intermediates.items() if buffer in needed]
    for store in extra:
        is_each_score = first.keys in store.free
        axes = (*first.batch, first.queries, first.keys) if is_each_score else (*first.batch, first.queries)
        # An online softmax does not know its weights until the loop has ended.
        if store.view.buffer.whole.numel is not volume(axes) or (is_each_score and find(Reduce, [first.exponential])):
            return None
        if not store.address.free >= {axis for axis in axes if axis.size is not ONE}:
            return None
    for result in (one.result for one in matches):
        if (copy := producers.unrounded.get(result.view.buffer)) and isinstance(result.value, Cast):
            extra.append(Store(result.view.replace(buffer=copy.writes[0]), result.index, result.value.operand))
    matmuls = [one.matmul for one in matches]
    kernels = [*map(producers.kernel, intermediates), *(matmul.kernel for matmul in matmuls)]
    origins = (origin for kernel in kernels for origin in kernel.origins)
    stores = (*(one.result for one in matches), *extra)
    replaced = (*(producers.steps[store.view.buffer] for store in extra), *matmuls)
    return Attention(
        first.batch,
        first.queries,
        first.keys,
        first.exponential,
        stores,
        replaced,
        tuple(dict.fromkeys(origins)),
        first.one_pass,
    )


def _unflattened(attention: Attention) -> Attention:
    """A matmul has one batch axis. Cut into examples, heads and groups again, it leaves every address linear."""
    for atom in walk(attention.stores):
        for place, axis in enumerate(attention.batch):
            if isinstance(atom, FloorDiv | Mod) and atom.dividend is axis.index:
                size = atom.size if isinstance(atom, Mod) else atom.divisor
                if axis.size.multiple_of(size) and axis.size is not size:
                    outer, inner = Var(axis.size // size, f"{axis.name}0", False), Var(size, f"{axis.name}1", False)
                    batch = (*attention.batch[:place], outer, inner, *attention.batch[place + 1 :])
                    split = attention.substituted({axis: outer.index * size + inner.index})
                    return _unflattened(replace(split, batch=batch))
    return attention


def _with_heads_as_rows(attention: Attention) -> Attention:
    """In decoding, the heads that share their keys become rows of one tile, so that those are read once."""
    queries = attention.queries
    if not (attention.batch and attention.one_pass and queries.size.static and queries.size.static < _FEW_QUERIES):
        return attention
    *batch, group = attention.batch
    streamed = (right for dot in find(Dot, attention.stores) for _, right in dot.products)
    lists = (entry for sparse in find(Sparse, attention.stores) for entry in sparse.lists[:4])
    if any(group in one.free for one in streamed) or any(one.free & {group, queries} for one in lists):
        return attention
    rows = Var(group.size * queries.size, queries.name, False)
    folded = attention.substituted({group: rows.index // queries.size, queries: rows.index % queries.size})
    return replace(folded, batch=tuple(batch), queries=rows)
