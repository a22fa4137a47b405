"""Recomputes an elementwise result where it is used, when that moves fewer bytes than storing it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from solder.errors import blame
from solder.ir.effects import Check, Effect, Scatter, Store
from solder.ir.index import Index, Shape, Var, volume, within
from solder.ir.mask import ALWAYS, Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.program import Kernel, Matmul, Program, Step
from solder.ir.values import TRUE, Cast, Load, Value, mask_value, substitute, where
from solder.schedule.exact import exact_indices
from solder.schedule.onehot import without_one_hot_sum
from solder.schedule.stencil import is_windowed_sum
from solder.schedule.traffic import BYTES_PER_OPERATION, bytes_touched, launch_bytes, operations
from solder.target import Target

# Bounds the size of a kernel, and so keeps compile time linear when results are reused at every step of a chain.
_MAX_COPIED_NODES = 400
_MIN_REUSE = 64
_TRIVIAL_COST = 12  # In additions. A result that costs no more, and loads nothing, is always recomputed.


class Uses:
    """The positions of the steps that read each buffer, and of those that write its memory."""

    def __init__(self, program: Program) -> None:
        self.readers: dict[object, list[int]] = defaultdict(list)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        for position, step in enumerate(program.steps):
            for variable in step.reads:
                self.readers[variable].append(position)
            for written in step.writes:
                if isinstance(written, Buffer):
                    self.writers[written.root].append(position)

    def is_stale(self, kernel: Kernel, first: int, last: int) -> bool:
        """Whether a step after `first`, up to `last`, overwrites what the kernel reads."""
        return any(first < write <= last for read in kernel.reads for write in self.writers[read.root])


def inline(program: Program, target: Target) -> Program:
    # Widening casts go first. Otherwise a costly result would move into its cast, and be stored at twice the size.
    if any(map(_only_widens, program.kernels)):
        program = _inline(program, target, _only_widens)
    return _inline(program, target, lambda kernel: True)


def _only_widens(kernel: Kernel) -> bool:
    match kernel.effects:
        case [Store(value=Cast(operand=Load() as source) as wide)]:
            return wide.dtype.itemsize > source.dtype.itemsize
    return False


def _inline(program: Program, target: Target, is_candidate: Callable[[Kernel], bool]) -> Program:
    uses = Uses(program)

    def inlinable(kernel: Kernel, position: int) -> bool:
        (store,) = kernel.effects
        if kernel.reduced or isinstance(store, Scatter | Check):
            return False
        buffer = store.view.buffer
        if buffer in program.external or len(uses.writers[buffer]) > 1 or not (readers := uses.readers[buffer]):
            return False
        if uses.is_stale(kernel, position, readers[-1]):
            return False
        users = [program.steps[reader] for reader in readers]
        stored_anyway = buffer in program.returned or not all(_accepts_inlining(user, program) for user in users)
        return _saves_traffic(kernel, [user for user in users if isinstance(user, Kernel)], stored_anyway, target)

    producers: dict[Buffer, Kernel] = {}
    steps: list[Step] = []
    for position, step in enumerate(program.steps):
        if isinstance(step, Kernel) and _accepts_inlining(step, program):
            with blame(step.origins):
                step = without_one_hot_sum(_expand(step, producers))
            if is_candidate(step) and inlinable(step, position):
                producers[step.writes[0]] = step
        steps.append(step)
    return drop_dead_stores(replace(program, steps=tuple(steps)))


def _accepts_inlining(step: Step, program: Program) -> bool:
    # Inlining could make an update of an input read other elements of that input, so it is left to fusion, which
    # checks for that. A scatter is safe: what reads the input is stale by then, and so is never inlined.
    if not isinstance(step, Kernel) or step.template:
        return False
    return step.may_collide or program.external.isdisjoint(step.writes)


def _saves_traffic(producer: Kernel, users: list[Kernel], stored_anyway: bool, target: Target) -> bool:
    buffer, cost = producer.writes[0], operations(producer)
    if not producer.loads and cost <= _TRIVIAL_COST:
        return True
    copies = Counter(user for user in users for load in user.loads if load.view.buffer is buffer)
    if stored_anyway or len(producer.nodes) * copies.total() > _MAX_COPIED_NODES:
        return False
    # Under the mask of each tap, a broadcast operand is loaded anew.
    if len(producer.reads) > 2 and any(map(is_windowed_sum, users)):
        return False
    # A scalar is computed once, outside every loop.
    evaluations = sum(user.points * count for user, count in copies.items()) if producer.axes else 1
    bytes_read = bytes_touched(producer.loads)
    recompute_bytes = len(users) * bytes_read + (evaluations - producer.points) * cost * BYTES_PER_OPERATION
    store_bytes = bytes_read + (1 + len(users)) * buffer.bytes + launch_bytes(target)
    return recompute_bytes <= store_bytes


def _expand(kernel: Kernel, producers: dict[Buffer, Kernel]) -> Kernel:
    sources = [producers[buffer] for buffer in kernel.reads if buffer in producers]
    if not sources:
        return kernel
    origins = dict.fromkeys(origin for source in (*sources, kernel) for origin in source.origins)
    return replace(kernel, effects=exact_indices(inlined(kernel.effects, producers)), origins=tuple(origins))


def inlined(roots: Iterable[N], producers: Mapping[Buffer, Kernel]) -> tuple[N, ...]:
    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Load) and node.view.buffer in producers:
            return recompute(node.view, tuple(map(new, node.index)), new(node.mask), producers[node.view.buffer])
        return None

    return rewrite(roots, rule)


def recompute(view: View, index: Shape, mask: Mask, producer: Kernel) -> Value:
    """What a load of the producer's result would give, computed from the producer's own operands."""
    (store,) = producer.stores
    # Locate the element in terms of the view's own coordinates first. Unlike the load's, those never leave their
    # bounds, so the divisions simplify even under a mask.
    located = store.index if view is store.view else store.view.locate(view.address(view.index))
    coordinates = {axis: i for own, i in zip(view.index, index, strict=True) for axis in own.free}
    places = substitute(located, coordinates)
    mapping = {axis: i for own, i in zip(store.index, places, strict=True) for axis in own.free}
    unguarded = [load for load in producer.loads if mask is not ALWAYS and _is_small_and_in_range(load, mapping)]
    return where(mask_value(mask), substitute([store.value], mapping, mask, unguarded)[0], 0)


def _is_small_and_in_range(load: Load, mapping: Mapping[Var, Index]) -> bool:
    """As a channel's scale under each tap of a window. Without a mask, all taps share one load."""
    is_small = volume(load.free).hint * _MIN_REUSE <= volume(mapping).hint
    return is_small and all(within(mapping.get(axis, axis.index), axis.size) for axis in load.free)


def drop_dead_stores(program: Program) -> Program:
    """Remove the stores that no later step reads, the checks that cannot fail, and the kernels that this empties."""
    needed: set[object] = {*program.returned, *program.external}

    def is_live(effect: Effect) -> bool:
        return effect.condition is not TRUE if isinstance(effect, Check) else effect.view.buffer in needed

    steps: list[Step] = []
    for step in reversed(program.steps):
        if isinstance(step, Matmul) and step.writes[0] not in needed:
            continue
        if isinstance(step, Kernel):
            effects = tuple(filter(is_live, step.effects))
            if not effects:
                continue
            step = step if effects == step.effects else replace(step, effects=effects)
        needed.update(step.reads)
        steps.append(step)
    return replace(program, steps=tuple(reversed(steps)))
