"""The steps of a `tiled` candidate: the lists of blocks, and the kernels."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from solder.attention.arithmetic import in_instructions, streaming_along, vanishes_with
from solder.attention.find import Attention
from solder.attention.masks import BlockLister, Masks
from solder.attention.registry import MIN_BLOCK, Config
from solder.attention.softmax import online, split, suits_no_shift, temporary
from solder.codegen.triton_attention import AttentionEmitter
from solder.ir.effects import Access, Store, flatten
from solder.ir.index import ONE, Var, as_index, stride_along, volume
from solder.ir.mask import ALWAYS
from solder.ir.memory import dense_buffer
from solder.ir.node import find, replace_nodes
from solder.ir.program import Kernel, define
from solder.ir.template import Template
from solder.ir.tiling import AttentionTiling
from solder.ir.values import Dot, Load, Reduce, Sparse, Value, const, load, substitute
from solder.schedule.loops import next_power_of_2
from solder.target import Target
from solder.template.tma import is_valid_descriptor, strided_view

_MIN_SCORES_TO_SKIP = 1 << 24  # With fewer, listing the blocks takes longer than skipping them saves.
_MAX_TMA_RANK = 5
_GROUP_BYTES = 16 << 20  # What the heads that run together stream through L2.


class _Tiled(Template):
    name = "attention"

    def addressed(self, kernel: Kernel, external: Container[object]) -> Kernel:
        effects = flatten(kernel.effects)
        if kernel.tiling_as(AttentionTiling).tma:
            operands = find(Load, find(Dot, effects))
            effects = replace_nodes(effects, {one: _by_tma(one, kernel) for one in operands})
        return replace(kernel, effects=effects)

    def tma_block(self, kernel: Kernel, access: Access) -> list[int]:
        return [kernel.blocks[axis] for index in access.index for axis in index.free]

    def print_triton(self, kernel: Kernel) -> str:
        return AttentionEmitter(kernel).source()


ATTENTION = _Tiled()


def _by_tma(operand: Load, kernel: Kernel) -> Load:
    axes = [axis for axis in kernel.every_axis if axis in operand.free]
    axes.sort(key=lambda axis: (kernel.blocks[axis] > 1, operand.address.coefficient(axis) is ONE))
    view = strided_view(operand, axes)
    is_tile = sum(kernel.blocks[axis] > 1 for axis in axes) == 2
    is_tile &= operand.mask is ALWAYS and operand.dtype.is_floating_point
    if view and is_tile and view.rank <= _MAX_TMA_RANK and is_valid_descriptor(view):
        return Load(operand.dtype, view, tuple(axis.index for axis in axes), operand.mask)
    return operand


def template_steps(attention: Attention, config: Config, target: Target) -> list[Kernel]:
    """One kernel for the sums over keys. A backward pass has another for the sums over queries."""
    queries, keys = attention.queries, attention.keys
    if bias := next((one for one in find(Load, [attention.score]) if _is_scattered(one, attention)), None):
        copy, packed = _repacked(bias, attention)
        return [copy, *template_steps(attention.replacing({bias: packed}), config, target)]
    if attention.has_softmax and not attention.one_pass:
        statistics, rest = _in_two_passes(attention)
        return _pass(statistics, statistics.stores, queries, keys, config, target) + template_steps(
            rest, config, target
        )
    by_key = [store for store in attention.stores if any(queries in dot.over for dot in find(Dot, [store]))]
    by_query = [store for store in attention.stores if store not in by_key]
    if not any(keys in dot.over for dot in find(Dot, by_query)):
        by_key, by_query = list(attention.stores), []
    steps = _pass(attention, by_query, queries, keys, config, target) if by_query else []
    return steps + (_pass(attention, by_key, keys, queries, config, target) if by_key else [])


def _is_scattered(bias: Load, attention: Attention) -> bool:
    """Whether a tile of it has no two neighbours in memory, as when an embedding leaves the heads innermost."""
    strides = [stride_along(bias.address, axis) for axis in (attention.queries, attention.keys)]
    is_plain = bias.mask is ALWAYS and bias.free <= {*attention.batch, attention.queries, attention.keys}
    is_as_large = volume(bias.free).hint <= bias.view.buffer.size.hint  # A table by distance must not be spread out.
    return is_plain and is_as_large and all(stride is not None and abs(stride.hint) > 1 for stride in strides)


def _repacked(bias: Load, attention: Attention) -> tuple[Kernel, Value]:
    """A copy with the keys innermost, and the load of that."""
    axes = [axis for axis in (*attention.batch, attention.queries, attention.keys) if axis in bias.free]
    name = f"{attention.stores[0].view.buffer.name}_bias{find(Load, [attention.score]).index(bias)}"
    shape = tuple(axis.size for axis in axes)
    copy = dense_buffer(name, bias.dtype, bias.view.buffer.device, shape, range(len(axes))).whole
    (element,) = substitute([bias], dict(zip(axes, copy.index, strict=True)))
    return define(copy, element, "repack"), load(copy, [axis.index for axis in axes])


def _in_two_passes(attention: Attention) -> tuple[Attention, Attention]:
    """Weights that are not in proportion to the exponentials need each row's maximum and sum beforehand."""
    row = [axis for axis in (*attention.batch, attention.queries) if axis.size is not ONE]
    buffer, index = attention.stores[0].view.buffer, tuple(axis.index for axis in row)
    stores = tuple(
        Store(temporary(f"{buffer.name}_{statistic.op}", buffer, row), index, statistic)
        for statistic in find(Reduce, attention.stores)
    )
    rest = attention.replacing({store.value: load(store.view, index) for store in stores})
    return replace(attention, stores=stores), rest


def _pass(
    attention: Attention, stores: Sequence[Store], rows: Var, loop: Var, config: Config, target: Target
) -> list[Kernel]:
    device, name = stores[0].view.buffer.device, f"{stores[0].view.buffer.name}_{config.m}x{config.n}"
    lister = BlockLister(name, device, ("block_mask",))
    attention = _with_lists(replace(attention, stores=tuple(stores)), rows, loop, config, lister)
    m, n = config.m, config.n
    for sparse in find(Sparse, attention.stores)[:1]:
        m, n = math.gcd(m, sparse.block[0]), math.gcd(n, sparse.block[1])
        # Nothing visits the scores of the blocks that are skipped.
        each_score = (store.view for store in stores if loop in store.free)
        lister.kernels += [define(view.buffer.whole, const(0, view.dtype), "zeros") for view in each_score]

    # Programs that share a bias run together.
    biases = [one for one in find(Load, attention.stores) if one.free >= {rows, loop}]
    axes = tuple(sorted(attention.batch, key=lambda axis: not any(axis in one.free for one in biases)))
    effects, after = attention.stores, list[Kernel]()
    optimistic = config.optimistic and config.splits == 1 and attention.has_softmax and suits_no_shift(attention)
    if attention.has_softmax:
        part = Var(as_index(config.splits), "part", False)
        effects = online(attention, part, optimistic)
        if config.splits > 1:
            axes = (part, *axes)
            effects, after = split(attention, effects, part, f"{name}_in{config.splits}")

    row, step = Var(rows.size, rows.name, False), Var(loop.size, loop.name, True)
    effects = substitute(in_instructions(streaming_along(effects, loop)), {rows: row.index, loop: step.index})
    inner = tuple(axis for axis in find(Var, effects) if axis not in (*axes, row, step))
    heads = (max(next_power_of_2(int(axis.size.bounds[1])), MIN_BLOCK) for axis in inner)
    streamed = {right for dot in find(Dot, effects) for _, right in dot.products}
    streamed_bytes = sum(volume(one.free - set(axes)).hint * one.dtype.itemsize for one in streamed)
    tiling = AttentionTiling(
        (*(1 for _ in axes), m, n, *heads),
        warps=config.warps if m == config.m else min(config.warps, 4),
        stages=config.stages,
        tf32=target.tf32,
        tma=config.tma,
        splits=config.splits if attention.has_softmax else 1,
        optimistic=optimistic,
        group=max(_GROUP_BYTES // max(streamed_bytes, 1), 1),
        last_rows_first=rows is attention.queries,
    )
    kernel = Kernel((*axes, row), (step,), effects, attention.origins, tiling, template=ATTENTION, inner=inner)
    return [*lister.kernels, kernel, *after]


def _with_lists(attention: Attention, rows: Var, loop: Var, config: Config, lister: BlockLister) -> Attention:
    """With each mask in a `Sparse` that lists the blocks along the loop, if they can be skipped."""
    replacements: dict[Value, Value] = {}
    for given in find(Sparse, attention.stores):
        by_key = rows is attention.keys
        lists, block = (given.lists[4:], given.block[::-1]) if by_key else (given.lists[:4], given.block)
        usable = lists and all(size % MIN_BLOCK == 0 for size in block)
        replacements[given] = given.replace(lists=lists, block=block) if usable else given.value

    # A few queries take as long as a whole tile of them.
    batch, queries, keys = volume(attention.batch).hint, attention.queries.size.hint, attention.keys.size.hint
    if not replacements and batch * max(queries, 64) * keys >= _MIN_SCORES_TO_SKIP and loop.size.hint > 2 * config.n:
        heads_and_queries = {*attention.batch[-1:], attention.queries}
        masks = Masks(batch * queries * keys, attention.keys, heads_and_queries, not attention.has_softmax)
        masked = masks.of(attention.score)
        weights = [dot.products[0][0] for dot in find(Dot, attention.stores) if loop in dot.over]
        weights += [store.value for store in attention.stores if loop in store.free]
        if masks.can_skip and all(vanishes_with(one, attention.exponential) for one in weights):
            block = config.m, config.n
            lists = lister.lists(masks, masked, rows, loop, block)
            replacements = {one: Sparse(one.dtype, one, full, lists, block) for one, full in masks.neutral.items()}
    return attention.replacing(replacements)
