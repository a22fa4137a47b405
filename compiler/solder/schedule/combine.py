"""Puts independent GPU kernels into combo kernels, which take one launch each.

A kernel moves up to an earlier group, or the group moves down to it, as far as dependencies and peak memory allow.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from solder.ir.forms import Form, as_instance, is_elementwise
from solder.ir.index import ceil_div, product
from solder.ir.memory import Buffer
from solder.ir.program import Call, Combo, Kernel, Program, Step
from solder.ir.regions import only_writes, write_apart
from solder.ir.tiling import TritonTiling
from solder.ir.values import Apply, Cast, Load, Reduce
from solder.runtime.table import MAX_WORDS
from solder.schedule.buffers import replace_buffers
from solder.schedule.fuse import dependencies
from solder.schedule.liveness import BEFORE_THE_CALL, Headroom, Hold, uses_of_allocations
from solder.schedule.traffic import bytes_touched, launch_bytes
from solder.target import Target

# Each form is compiled anew for each mix that it is in.
_MAX_FORMS = 16
_MAX_NODES = 1000
_MAX_GROUPS_TRIED = 24
_SLACK_BYTES = 1 << 20  # The allocator hands out small tensors from blocks of twice this size.
_WARPS_IN_A_WAVE = 32  # For each SM.
_ELEMENTWISE_WARPS = 4
_SHORT_PER_THREAD, _LONG_PER_THREAD = 2, 8
_ALIGNED_LENGTH = 16


def combine(program: Program, target: Target) -> Program:
    planner = _Planner(program, target)
    for position, step in enumerate(program.steps):
        planner.add(position, step)
    groups = {group.position: group for group in planner.groups if len(group.parts) > 1}
    if not groups:
        return program
    moved = {part.position for group in groups.values() for part in group.parts}
    steps = [
        _combo(groups[position], target) if position in groups else step
        for position, step in enumerate(program.steps)
        if position in groups or position not in moved
    ]
    return replace(program, steps=tuple(steps))


def _dependencies(program: Program) -> list[set[int]]:
    """Kernels that fill different slices of a buffer need not wait for each other, so each is given one of its own."""
    steps, extra = list(program.steps), defaultdict[int, set[int]](set)
    for buffer, uses in uses_of_allocations(program).items():
        if buffer in program.external:
            continue
        writers = []
        for step in (steps[position] for position in uses if position < len(steps)):
            if not (isinstance(step, Kernel) and only_writes(step, buffer)):
                break
            writers.append(step)
        if len(writers) > 1 and write_apart(writers, buffer):
            filling, later = uses[: len(writers)], uses[len(writers) :]
            for position in filling:
                own = buffer.replace(name=f"{buffer.name}_slice{position}")
                steps[position] = replace_buffers(steps[position], {buffer: own})
            for position in later:
                extra[position].update(filling)
    needs = dependencies(replace(program, steps=tuple(steps)))
    return [earlier | extra[position] for position, earlier in enumerate(needs)]


def _can_be_a_part(kernel: Kernel) -> bool:
    tiling = kernel.tiling_as(TritonTiling)
    # A reversed kernel has to follow the step whose data it finds in L2.
    if kernel.template or kernel.partial_sums or tiling.int64_indices or tiling.reverse_grid:
        return False
    return not kernel.dispatch or all(index.hint >= 0 for index in kernel.dispatch.condition.conditions)


class _Part:
    def __init__(self, kernel: Kernel, position: int, target: Target) -> None:
        self.kernel, self.position = kernel, position
        self.is_large = bytes_touched(kernel.accesses) > launch_bytes(target)
        self.is_elementwise = is_elementwise(kernel)
        _, form, buffers, sizes = as_instance(kernel)
        self.form = replace(form, tiling=None) if self.is_elementwise else form
        self.words = 1 + len(buffers) + len(sizes)
        self.warps = kernel.tiling_as(TritonTiling).warps
        programs = product(ceil_div(axis.size, kernel.blocks[axis]) for axis in kernel.axes).hint
        self.most_warps = max(self.warps, _WARPS_IN_A_WAVE * target.processors // max(programs, 1))
        """Warps beyond its own are idle, which costs nothing as long as all its programs run at once."""
        if kernel.has_scan or kernel.may_collide:
            self.most_warps = self.warps
        elif self.is_elementwise:  # Its block grows with the warps.
            self.most_warps = max(self.most_warps, 2 * _ELEMENTWISE_WARPS)

    @cached_property
    def family(self) -> tuple[object, ...]:
        """Its arithmetic, whatever the sizes and constants. One family needs about one number of registers."""
        nodes = (node for node in self.kernel.nodes if isinstance(node, Apply | Cast | Load | Reduce))
        return tuple((type(node), getattr(node, "op", None), node.dtype) for node in nodes)


@dataclass(eq=False)
class _Group:
    position: int
    parts: list[_Part] = field(default_factory=list)
    forms: dict[Form, int] = field(default_factory=dict)
    """With the nodes of each."""
    families: set[tuple[object, ...]] = field(default_factory=set)
    words: int = 1
    warps: int = 1
    most_warps: float = math.inf
    is_large: bool = False
    is_awaited: bool = False
    """A step has come that must run after it."""

    def accepts(self, part: _Part) -> bool:
        # All parts get the registers of the greediest, which would slow a large one.
        if (self.is_large or part.is_large) and self.families != {part.family}:
            return False
        if max(self.warps, part.warps) > min(self.most_warps, part.most_warps):
            return False
        has_room = len(self.forms) < _MAX_FORMS and sum(self.forms.values()) + len(part.kernel.nodes) <= _MAX_NODES
        return (part.form in self.forms or has_room) and self.words + part.words <= MAX_WORDS

    def add(self, part: _Part) -> None:
        self.parts.append(part)
        self.forms[part.form] = len(part.kernel.nodes)
        self.families.add(part.family)
        self.words += part.words
        self.warps, self.most_warps = max(self.warps, part.warps), min(self.most_warps, part.most_warps)
        self.is_large |= part.is_large


class _Planner:
    """Takes the steps in order. A group always runs at the position of one of its parts."""

    def __init__(self, program: Program, target: Target) -> None:
        self.target = target
        self.needs = _dependencies(program)
        self.headroom = Headroom(program, _SLACK_BYTES)
        self.places = {position: position for position in range(BEFORE_THE_CALL, len(program.steps) + 1)}
        """Where each step now runs."""
        self.groups: list[_Group] = []
        self.group_of: dict[int, _Group] = {}
        self.last_heavy_step = self.last_assertion = -1

    def add(self, position: int, step: Step) -> None:
        for earlier in self.needs[position] & self.group_of.keys():
            self.group_of[earlier].is_awaited = True
        if isinstance(step, Kernel) and _can_be_a_part(step):
            part = _Part(step, position, self.target)
            if not (group := self._join(part)):
                self.groups.append(group := _Group(position))
            group.add(part)
            self.group_of[position] = group
        elif isinstance(step, Call) and step.is_assertion:
            self.last_assertion = position
        elif (isinstance(step, Kernel) and step.template) or (isinstance(step, Call) and step.fallback):
            self.last_heavy_step = position

    def _join(self, part: _Part) -> _Group | None:
        ready = max((self.places[earlier] for earlier in self.needs[part.position]), default=-1)
        recent = self.groups[-_MAX_GROUPS_TRIED:]  # The earliest that will do leaves most room for what follows.
        for group in sorted(recent, key=lambda one: (part.form not in one.forms, part.family not in one.families)):
            # A large kernel stays near the steps with which it shares data in L2.
            is_far = (group.is_large or part.is_large) and group.position < self.last_heavy_step
            if is_far or not group.accepts(part):
                continue
            if ready < group.position and self._move([part], group.position):
                return group
            may_wait = not group.is_awaited and group.position > self.last_assertion
            if may_wait and self._move(group.parts, part.position):
                group.position = part.position
                return group
        return None

    def _move(self, parts: list[_Part], to: int) -> bool:
        """Moves the parts, unless that would raise the peak."""
        touched = (item.root for part in parts for item in (*part.kernel.reads, *part.kernel.writes))
        buffers = [buffer for buffer in dict.fromkeys(touched) if buffer in self.headroom.uses]
        origins = {part.position: self.places[part.position] for part in parts}
        before = [self._hold(buffer) for buffer in buffers]
        self.places |= dict.fromkeys(origins, to)
        changed = [(old, new) for old, new in zip(before, map(self._hold, buffers), strict=True) if old != new]
        if self.headroom.claim([hold for old, new in changed for hold in (old._replace(bytes=-old.bytes), new)]):
            return True
        self.places |= origins
        return False

    def _hold(self, buffer: Buffer) -> Hold:
        uses = self.headroom.uses[buffer]
        places = [self.places[position] for position in uses]
        if uses[0] == BEFORE_THE_CALL:  # An earlier release may free nothing.
            places.append(uses[-1])
        return Hold(max(min(places), 0), max(places) + 1, buffer.bytes)


def _combo(group: _Group, target: Target) -> Combo:
    """The elementwise parts of one form are tiled as one long tensor would be."""
    lengths: Counter[Form] = Counter()
    for part in group.parts:
        lengths[part.form] += part.kernel.points
    ragged = {part.form for part in group.parts if part.kernel.points % _ALIGNED_LENGTH}
    warps = group.warps
    if any(part.is_elementwise for part in group.parts):
        warps = max(warps, int(min(_ELEMENTWISE_WARPS, group.most_warps)))
    kernels = []
    for part in group.parts:
        tiling = replace(part.kernel.tiling_as(TritonTiling), warps=warps)
        if part.is_elementwise:
            is_long = lengths[part.form] >= 2 * target.processors * 32 * warps * _LONG_PER_THREAD
            block = 32 * warps * (_LONG_PER_THREAD if is_long else _SHORT_PER_THREAD)
            tiling = replace(tiling, blocks=(block,), peel_full_blocks=is_long and part.form in ragged)
        kernels.append(replace(part.kernel, tiling=tiling))
    return Combo(tuple(kernels))
