"""Finds sums of matrix products, such as `a @ b + c @ d`, and makes each one matmul with one accumulator."""

from collections import Counter
from dataclasses import replace

import torch

from solder.ir.dtypes import HALVES
from solder.ir.effects import Store
from solder.ir.index import Var
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer, View
from solder.ir.program import Kernel, Matmul, Program, Step
from solder.ir.values import Dot, Load, Value, substitute
from solder.lower.matmul import library_call
from solder.lower.rule import aten

_MAX_PRODUCTS = 8  # Each has a loop and parameters of its own, and keeps its operands alive until the sum.


def join_products(program: Program) -> Program:
    """Takes a program as it was lowered, in which an addition is still a kernel of its own."""
    if sum(isinstance(step, Matmul) for step in program.steps) < 2:
        return program
    uses = Counter(item for step in program.steps for item in {*step.reads, *step.writes})
    uses.update(program.returned)
    sums = {step: _terms(step) for step in program.steps if program.external.isdisjoint(step.writes)}
    only_added = {term for terms in sums.values() for term in terms if uses[term] == 2}  # Written once and read once.
    steps: dict[Step, None] = {}
    pending: dict[Buffer, Matmul] = {}  # The products that can be put off until they are added.
    dequantised: set[Buffer] = set()
    for step in program.steps:
        terms = [pending.pop(term) for term in sums.get(step, []) if term in pending]
        if len(terms) == 2 and isinstance(step, Kernel) and (joined := _joined(terms[0], terms[1], step.writes[0])):
            del steps[terms[0]], steps[terms[1]]
            step = joined
        steps[step] = None
        written = {item.root for item in step.writes if isinstance(item, Buffer)}
        pending = {result: one for result, one in pending.items() if written.isdisjoint(_operands(one))}
        if isinstance(step, Kernel) and not step.reduced:
            if any(item in dequantised or item.dtype not in (*HALVES, torch.float32) for item in step.reads):
                dequantised.update(step.writes)
        elif isinstance(step, Matmul) and step.calls[0].function is aten.mm.out and step.writes[0] in only_added:
            # A matmul with one product can dequantise its weights itself, which saves more than the sum would.
            weights = max(step.products[0], key=lambda operand: operand.numel.hint)
            if weights.buffer not in dequantised:
                pending[step.writes[0]] = step
    return replace(program, steps=tuple(steps))


def _operands(matmul: Matmul) -> set[Buffer]:
    return {buffer.root for buffer in matmul.kernel.reads}


def _terms(step: Step) -> list[Buffer]:
    """The two buffers that the step adds, if it does nothing else and they are laid out as their sum is."""
    if not isinstance(step, Kernel) or len(step.loads) != 2 or len(step.reads) != 2 or len(step.effects) != 1:
        return []
    (store,), (first, second) = step.effects, step.loads
    if type(store) is not Store or store.view is not store.view.buffer.whole:
        return []

    def lines_up(term: Load) -> bool:
        same_places = term.address is store.address and term.view.buffer.size is store.view.buffer.size
        return same_places and term.mask is ALWAYS and term.dtype == store.view.dtype

    if not (lines_up(first) and lines_up(second) and first.dtype in (*HALVES, torch.float32)):
        return []
    return [*step.reads] if store.value is (first.widened() + second.widened()).to(first.dtype) else []


def _joined(first: Matmul, second: Matmul, out: Buffer) -> Matmul | None:
    (store,), (other,) = first.kernel.stores, second.kernel.stores
    products = first.products + second.products
    if len(products) > _MAX_PRODUCTS or (store.view.shape, store.view.strides) != (
        other.view.shape,
        other.view.strides,
    ):
        return None
    result = View(out, store.view.shape, store.view.strides, store.view.offset)
    operands: list[tuple[Value, Value]] = []
    k_axes: list[Var] = []
    for dot in (*first.kernel.dots, *second.kernel.dots):
        for (left, right), old in zip(dot.products, dot.over, strict=True):
            k_axes.append(Var(old.size, f"k{len(k_axes) or ''}", True))
            left, right = substitute([left, right], {old: k_axes[-1].index})
            operands.append((left, right))
    total = Dot(torch.float32, tuple(operands), tuple(k_axes)).to(out.dtype)
    kernel = Kernel(first.kernel.axes, tuple(k_axes), (Store(result, store.index, total),), ("mm_plus_mm",))
    additions = (library_call("addmm", result, result, *pair) for pair in products[1:])
    return Matmul("mm_plus_mm", products, None, kernel, (library_call("mm", result, *products[0]), *additions))
