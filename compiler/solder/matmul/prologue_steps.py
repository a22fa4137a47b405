"""The steps of a `tiled` candidate with a prologue.

Each packed word is loaded once, and each of its phases is a product of its own. Phases of K share an accumulator, and
the other operand is dealt into the same phases. Phases of the lines have one each, and a second kernel orders them.
"""

from collections.abc import Sequence
from dataclasses import replace

from solder.codegen.triton_prologue import is_lookup
from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, Var, as_index, ceil_div
from solder.ir.memory import Buffer, View, dense_buffer, replaced
from solder.ir.node import Lookup, Node, replace_node, rewrite
from solder.ir.program import Kernel, Matmul, Step, define
from solder.ir.tiling import MatmulTiling
from solder.ir.values import Apply, Cast, Dot, Load, Value, load, mask_value, substitute, where
from solder.matmul.conversions import with_cheap_conversions
from solder.matmul.prologue import Prologue
from solder.matmul.registry import Config
from solder.matmul.split_k import Chunk, cut, place_of, sum_of_parts
from solder.matmul.template import MATMUL, is_aligned, matmul_tiling
from solder.schedule.ranges import whole_ranges
from solder.target import Target
from solder.template.tma import strided_view


def prologue_steps(matmul: Matmul, kernel: Kernel, prologue: Prologue, config: Config, target: Target) -> list[Step]:
    """`kernel` is the matmul's own, with or without its epilogue."""
    (dot,) = kernel.dots
    side, k, name = prologue.side, prologue.k, matmul.writes[0].name
    axes = tuple(prologue.lines.words if axis is kernel.axes[side - 2] else axis for axis in kernel.axes)
    part, (chunk,) = cut([k.words], config)
    copies, plain = plain_operand(matmul, prologue)
    plain = substitute(plain, {k.words: chunk.position}, chunk.live)
    computed = _computed_operand(prologue, (*axes, k.words), chunk)
    dots = []
    for first in range(0, len(computed), k.count):
        pairs = zip(computed[first : first + k.count], plain, strict=True)
        dots.append(Dot(dot.dtype, tuple((b, a) if side else (a, b) for a, b in pairs), (chunk.step,) * k.count))

    absorbed = tuple(origin for producer in prologue.producers for origin in producer.origins)
    after = []
    if part.size is ONE and len(dots) == 1:
        product = Kernel(axes, (chunk.step,), replace_node(kernel.effects, dot, dots[0]), kernel.origins)
    else:
        shape = (part.size, as_index(len(dots)), *(axis.size for axis in axes))
        parts = dense_buffer(
            f"{name}_phases{config.splits}", dot.dtype, kernel.writes[0].device, shape, range(len(shape))
        )
        own, *place = place_of((part, *axes))
        stores = tuple(Store(parts.whole, (own, as_index(phase), *place), one) for phase, one in enumerate(dots))
        product = Kernel((part, *axes), (chunk.step,), stores, kernel.origins[:1])
        phase, word = prologue.lines.locate(kernel.axes[side - 2].index)
        after.append(sum_of_parts(kernel, parts.whole, (phase, *replaced(place, len(place) + side - 2, word))))
    tiling = matmul_tiling(product, config, target)
    assert isinstance(tiling, MatmulTiling)
    origins = tuple(dict.fromkeys(absorbed + product.origins))
    return [*copies, replace(product, origins=origins, tiling=replace(tiling, prologue=side), template=MATMUL), *after]


def plain_operand(matmul: Matmul, prologue: Prologue) -> tuple[list[Kernel], tuple[Value, ...]]:
    """Each phase of the other operand, and the kernel that copies it if those do not lie in aligned rows."""
    (dot,), k = matmul.kernel.dots, prologue.k
    operand, outer = dot.products[0][1 - prologue.side], matmul.kernel.axes
    axes = (*outer[:-2], outer[-1 - prologue.side], k.words)
    phases = [k.select(operand, dot.over[0], phase) for phase in range(k.count)]
    views = [strided_view(one, axes) if isinstance(one, Load) else None for one in phases]
    usable = [view for view in views if view and view.strides[-1] is not ZERO and is_aligned(view)]
    copies = []
    if len(usable) < k.count:
        name, device = f"{matmul.writes[0].name}_dealt", matmul.writes[0].device
        shape = (as_index(k.count), *(axis.size for axis in axes))
        padded = (*shape[:-1], ceil_div(shape[-1], 8) * 8)
        strides = dense_buffer(name, operand.dtype, device, padded, range(len(shape))).strides
        dealt = Buffer(name, operand.dtype, device, shape, strides, None).whole
        each = Var(shape[0], "phase", False)
        place = dict(zip((each, *axes), dealt.index, strict=True))
        (source,) = substitute([k.select(operand, dot.over[0], each.index)], place)
        copies.append(replace(define(dealt, source, name), origins=matmul.kernel.origins))
        usable = [dealt.narrow(0, as_index(phase), ONE).squeeze(0) for phase in range(k.count)]
    return copies, tuple(load(view, place_of(axes)) for view in usable)


def _computed_operand(prologue: Prologue, axes: Sequence[Var], chunk: Chunk) -> tuple[Value, ...]:
    streamed, k_axis = prologue.streamed, prologue.k.words

    def rule(node: Node, new: Lookup) -> Node | None:
        if node is k_axis:
            return chunk.position
        if not isinstance(node, Load) or is_lookup(node) or k_axis not in node.free:
            return None
        view: View | None = strided_view(node, axes) if node in streamed else None  # The form that TMA can take.
        if view:
            return load(view, (*place_of(axes[:-1]), chunk.position), chunk.live)
        return load(node.view, [new(i) for i in node.index], chunk.live)

    values = rewrite(with_cheap_conversions(prologue.values, prologue.ranges), rule)
    return values if has_harmless_tail(prologue) else tuple(where(mask_value(chunk.live), one, 0) for one in values)


def has_harmless_tail(prologue: Prologue) -> bool:
    """Past the end of K, loads give zeros. Any finite operand will then do, as the other one is zero."""
    whole, k_axis = whole_ranges(prologue.values), prologue.k.words

    def is_zero(value: Value) -> bool:
        match value:
            case Load() if k_axis in value.free and not is_lookup(value):
                return k_axis.size.multiple_of(prologue.runs(value)[1])
            case Cast():
                return is_zero(value.operand)
            case Apply(op="mul", operands=(a, b)):
                # A factor that is the same all along K, if it is not finite, has spoilt the sum already.
                return any(
                    is_zero(x) and (y in whole or k_axis not in y.free or is_zero(y)) for x, y in ((a, b), (b, a))
                )
        return False

    return all(value in whole or is_zero(value) for value in prologue.values)
