"""The grouped matmuls of a program, as mixtures of experts have them, and when the template beats the library."""

import math
from dataclasses import replace
from itertools import permutations

from solder.ir.dtypes import HALVES
from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, nonnegative
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer, View
from solder.ir.node import replace_node
from solder.ir.program import Call, Kernel, Program
from solder.ir.values import Load, load
from solder.lower.passthrough import GROUPED_MM
from solder.matmul.grouped_template import grouped_kernel, offsets_check, tiled
from solder.matmul.heuristics import config_error
from solder.matmul.registry import REGISTRY, Config, Problem
from solder.matmul.template import is_aligned
from solder.runtime import tensors
from solder.schedule.inline import Uses, inlined
from solder.target import HOPPER, Target
from solder.template.choose import Implementation, Occurrence, Occurrences
from solder.template.registry import TILED, Candidate

_MAX_GROUPS = 1024  # Each program holds all offsets.
_MIN_COLUMNS = 32  # Of a tile. Its halves must each fill the tensor cores.
_FEW_ROWS, _MANY_ROWS = 12, 96  # In the average group.


def find_grouped_matmuls(program: Program, target: Target) -> Occurrences:
    calls = {step.result: step for step in program.steps if isinstance(step, Call)}
    products = {result: call for result, call in calls.items() if call.function is GROUPED_MM}
    if target.language != "triton" or not products:
        return []
    uses = Uses(program)
    found = []
    for adoption in calls.values():
        if adoption.function is tensors.conform and (call := products.get(adoption.args[0])):
            is_used = uses.readers[adoption.result] or adoption.result in program.returned
            if is_used and _groups_rows(call, target):
                found.append(_GroupedProduct(call, adoption, program, uses, target))
    return found


def _groups_rows(call: Call, target: Target) -> bool:
    """The template has no groups along the sum, as the weights' gradient does. It also leaves errors to ATen."""
    operands = [one for one in (*call.args, *call.kwargs.values()) if one is not None]
    if [one.rank for one in operands if isinstance(one, View) and one.buffer.device == target.device] != [2, 3, 1]:
        return False
    left, weights, offsets, *_ = operands
    groups = offsets.shape[0].static
    if left.dtype not in HALVES or offsets.strides[0] is ZERO:
        return False
    sizes = left.shape[0] - 2, left.shape[1] - 2, weights.shape[2] - 4
    return bool(groups and 1 < groups <= _MAX_GROUPS) and all(map(nonnegative, sizes))


class _GroupedProduct(Occurrence[Problem, Config]):
    registry, option, origins = REGISTRY, "matmul", ("_grouped_mm",)

    def __init__(self, call: Call, adoption: Call, program: Program, uses: Uses, target: Target) -> None:
        """`adoption` makes a buffer of what the library's `call` returns."""
        left, weights, offsets, *_ = *call.args, *call.kwargs.values()
        out = adoption.result
        assert isinstance(out, Buffer)
        self.call, self.adoption, self.target, self.out_dtype = call, adoption, target, out.dtype
        readers = (program.steps[position] for position in uses.readers[out])
        is_gated = any(isinstance(reader, Kernel) and _combines_halves(reader, out) for reader in readers)
        kernel = grouped_kernel(out.whole, left, weights, offsets, parts=2 if is_gated else 1)
        self.kernel = _with_gather(kernel, left, program, uses)
        self.is_plain = not is_gated and self.kernel is kernel
        groups, rows = offsets.shape[0].hint, left.shape[0]
        self.check = offsets_check(offsets, rows)
        self.problem = Problem(
            "grouped_mm",
            batch=groups,
            m=rows.hint,
            n=out.shape[1].hint,
            k=left.shape[1].hint,
            dtype=left.dtype,
            aligned=is_aligned(left) and is_aligned(weights),
            right_transposed=weights.strides[1] is ONE,
            target=target,
        )

    def fault(self, candidate: Candidate[Config]) -> str | None:
        config = candidate.config
        if not isinstance(config, Config):
            return "that is not a MatmulConfig"
        if candidate.template != TILED:
            return None
        if config.splits != 1 or config.n < _MIN_COLUMNS:
            return f"a grouped matmul has no splits, and its n is at least {_MIN_COLUMNS}"
        return config_error(self.problem, config)

    def cost(self, candidate: Candidate[Config]) -> float:
        """How far a tile is from the kind that was fastest in `drills/grouped_tiles`. ATen lost or tied there."""
        if candidate.template != TILED:
            return math.inf if self.target.capability == HOPPER else -math.inf
        tile, rows = candidate.config, self.problem.m / self.problem.batch
        if rows > _MANY_ROWS:
            return abs(tile.m - 128) + (tile.persistent != self.is_plain)
        # A later call may bring many rows, for which the shortest tile is far too slow.
        is_short = rows <= _FEW_ROWS and self.kernel.axes[0].size.static
        return abs(tile.m - (16 if is_short else 64)) + tile.persistent

    def implement(self, candidate: Candidate[Config]) -> Implementation:
        """Nothing is timed, as the time depends on the offsets."""
        if candidate.template != TILED:
            return Implementation({}, ())
        steps = [self.check, tiled(self.kernel, candidate.config, self.target)]
        return Implementation({self.call: steps, self.adoption: []}, ())


def _combines_halves(kernel: Kernel, result: Buffer) -> bool:
    """Whether it is elementwise in the two halves of each row, as a gated activation is."""
    half = result.shape[1] // 2
    addresses = [one.address for one in kernel.loads if one.view.buffer is result and one.mask is ALWAYS]
    is_paired = any(high - low is half for low, high in permutations(addresses, 2))
    return is_paired and half * 2 is result.shape[1] and not kernel.reduced


def _with_gather(kernel: Kernel, left: View, program: Program, uses: Uses) -> Kernel:
    """The kernel reads the left operand's rows where they come from, if they were gathered for it alone."""
    buffer, (rows, _), (k,) = left.buffer, kernel.axes, kernel.reduced
    readers, writers = uses.readers[buffer], uses.writers[buffer]
    if len(readers) != 1 or len(writers) != 1 or buffer in (*program.external, *program.returned):
        return kernel
    gather = program.steps[writers[0]]
    if not isinstance(gather, Kernel) or gather.reduced or gather.template or [*map(type, gather.effects)] != [Store]:
        return kernel
    stored = load(left, [rows.index, k.index])
    (source,) = inlined([stored], {buffer: gather})
    is_whole_rows = isinstance(source, Load) and source.mask is ALWAYS and (source.address - k.index).free == {rows}
    if not is_whole_rows or uses.is_stale(gather, writers[0], readers[0]):
        return kernel
    return replace(
        kernel, effects=replace_node(kernel.effects, stored, source), origins=gather.origins + kernel.origins
    )
