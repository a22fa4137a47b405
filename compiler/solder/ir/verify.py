"""The rules that every program obeys, checked after each pass."""

from collections import defaultdict
from collections.abc import Iterator
from weakref import WeakSet

import torch

from solder.errors import describe
from solder.ir.dtypes import DTYPES, INTEGERS, arithmetic_type
from solder.ir.effects import ATOMICS, SET, UNIQUE, Access, Check, PartialSum, Scatter, Store
from solder.ir.index import ONE, Var, nonnegative
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import Node
from solder.ir.ops import NUMBERS, OPS, REDUCERS
from solder.ir.program import Combo, Kernel, Matmul, Program, Release, Variable
from solder.ir.regions import write_apart
from solder.ir.values import Apply, Dot, Indirect, Load, Reduce, Reduction, Scan, Value

_sound: WeakSet[Kernel] = WeakSet()
"""Kernels are immutable, and most outlast a pass."""


def violations(program: Program) -> Iterator[str]:
    defined: set[Variable] = set(program.inputs)
    for position, step in enumerate(program.steps):
        outputs = () if isinstance(step, Kernel | Combo) else step.writes  # A call may name its own `out=`.
        problems = [f"reads {v.name}, which holds nothing" for v in step.reads if v not in defined and v not in outputs]
        if isinstance(step, Kernel | Matmul):
            problems += _new_kernel(step if isinstance(step, Kernel) else step.kernel)
        elif isinstance(step, Combo):
            problems += _combo(step)
        origins = f" ({describe(step.origins)})" if problems and isinstance(step, Kernel | Combo) else ""
        yield from (f"step {position}{origins} {problem}" for problem in problems)
        defined.update(step.writes)
        if isinstance(step, Release):
            defined.difference_update(step.reads)
    for variable in program.returned:
        if variable not in defined:
            yield f"returns {variable.name}, which holds nothing"


def _combo(combo: Combo) -> Iterator[str]:
    users: dict[Buffer, list[Kernel]] = defaultdict(list)
    for part in combo.parts:
        for root in {one.root for one in (*part.reads, *part.writes)}:
            users[root].append(part)
    for buffer in combo.writes:
        if len(users[buffer.root]) > 1 and not write_apart(users[buffer.root], buffer):
            yield f"has a part that writes {buffer.name}, which another part uses"
    for part in combo.parts:
        yield from _new_kernel(part)


def _new_kernel(kernel: Kernel) -> list[str]:
    problems = [] if kernel in _sound else list(_kernel(kernel))
    if not problems:
        _sound.add(kernel)
    return problems


def _kernel(kernel: Kernel) -> Iterator[str]:
    if any(axis.is_reduced for axis in kernel.axes) or not all(axis.is_reduced for axis in kernel.reduced):
        yield "mixes its parallel and reduced axes"
    for node in kernel.nodes:
        if isinstance(node, Var) and node not in kernel.every_axis:
            yield f"uses {node.name}, which is none of its axes"
        if isinstance(node, Reduction) and not kernel.reduced:
            yield "reduces over no axis"
        if isinstance(node, Scan) and [axis.index for axis in kernel.reduced] != [node.position]:
            yield "scans along something other than its one reduced axis"
        if not _well_typed(node):
            yield f"has an ill-typed {getattr(node, 'op', type(node).__name__.lower())}"
        if isinstance(node, Load | Store):
            yield from _access(node)
    if kernel.may_collide and len(kernel.stores) > 1:
        yield "shares a kernel with a scatter whose points may collide"
    for store in kernel.stores:
        varying = store.value.free | {axis for axis in kernel.axes if axis.size is not ONE}
        if not (isinstance(store, Scatter | PartialSum) or store.address.free >= varying):
            yield f"writes one element of {store.view.buffer.name} from several points"
        if not kernel.reads_only_where_it_writes(store.view.buffer, store):
            yield f"writes {store.view.buffer.name} while it reads other elements of it"


def _access(access: Access) -> Iterator[str]:
    buffer = access.view.buffer
    mask = access.mask if isinstance(access, Load) else ALWAYS
    if mask.free and not access.address.free:
        yield f"loads one element of {buffer.name} under a mask that varies"
    if mask is ALWAYS and (nonnegative(-access.address - 1) or nonnegative(access.address - buffer.size)):
        yield f"reaches outside {buffer.name}"


def _well_typed(node: Node) -> bool:
    match node:
        case Value() if node.dtype not in DTYPES:
            return False
        case Apply():
            op, types = OPS[node.op], [operand.dtype for operand in node.operands]
            if len(types) != op.arity or (node.op == "where" and types.pop(0) != torch.bool):
                return False
            return len(set(types)) == 1 and types[0] in op.accepts and node.dtype == op.result(types[0])
        case Load():
            return node.dtype == node.view.dtype
        case Scatter() if node.op not in (SET, UNIQUE):
            atomic = NUMBERS if node.op == "add" else INTEGERS
            return node.op in ATOMICS and node.value.dtype == node.view.dtype and node.view.dtype in atomic
        case Check():
            return node.condition.dtype == torch.bool
        case Store():
            return node.value.dtype == node.view.dtype
        case Reduce() | Scan():
            return node.op in REDUCERS and node.dtype == node.body.dtype and node.dtype in NUMBERS
        case Dot():
            return all(arithmetic_type(operand.dtype) == node.dtype for pair in node.products for operand in pair)
        case Indirect():
            return node.value.dtype in INTEGERS
    return True
