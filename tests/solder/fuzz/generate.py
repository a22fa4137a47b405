"""From a seed to a program: its sizes, its settings and its sequence of steps."""

import math
import random
import warnings
from dataclasses import replace

from tests.solder.fuzz import combinations, edges, steps
from tests.solder.fuzz.builder import Builder
from tests.solder.fuzz.exactness import is_exact
from tests.solder.fuzz.program import Line, Program

SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 33]
WEIGHTS = {
    steps.pointwise: 5,
    steps.view: 5,
    steps.masked: 2,
    steps.movement: 3,
    steps.diagonal: 1,
    steps.pooling: 2,
    steps.reduction: 3,
    steps.scan: 1,
    steps.sort: 1,
    steps.frexp: 0.3,
    steps.gather: 2,
    steps.scatter: 3,
    steps.matmul: 4,
    steps.update: 3,
    combinations.between_masks: 3,
    combinations.under_two_masks: 1,
    combinations.reduction_of_scan: 1,
    combinations.update_between_reads: 2,
    edges.size_arithmetic: 1,
    edges.large_scalar: 1,
    edges.custom_update: 2,
    edges.use_after_recorded_update: 2,
    edges.noise: 1,
    edges.mistraced_layout: 1,
}


def generate(seed):
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        while True:
            program = draft(rng)
            if not is_exact(program, program.inputs):
                program = replace(program, inputs=tuple(replace(spec, requires_grad=False) for spec in program.inputs))
                if not is_exact(program, program.inputs):
                    continue
            if rng.random() < 0.04:
                return with_refusal(rng, program)
            return with_later_calls(rng, program) if rng.random() < 0.15 else program


def with_refusal(rng, program):
    line = Line(
        ("v999",), edges.likely_refused(Builder(rng, 0, False, False), f"{program.inputs[0].name}.detach()[None]")
    )
    return replace(program, lines=(*program.lines, line), outputs=line.targets, dynamic=rng.random() < 0.5)


def first_shape(rng):
    if rng.random() < 0.08:
        long = round(1000 * 100 ** rng.random())
        others = [rng.choice([1, 2, 3]) for _ in range(rng.randint(0, 2 if long < 10_000 else 1))]
        return rng.sample([long, *others], len(others) + 1)
    shape = rng.choices(SIZES, k=rng.choice([1, 2, 2, 2, 3, 3, 4]))
    while math.prod(shape) > 1500:
        shape.pop()
    if rng.random() < 0.04:
        shape[rng.randrange(len(shape))] = 0
    return shape


def draft(rng):
    shape, flavour = first_shape(rng), rng.random()
    b = Builder(rng, max(6000, 3 * math.prod(shape)), gradients=flavour < 0.18, nonfinite=flavour > 0.85)
    b.results.append(b.input(shape))
    if b.chance(0.12):
        b.results.append(b.alias(b.inputs[0]))
    length = rng.randint(4, 10)
    while len(b.lines) < length:
        b.attempt(*rng.choices(list(WEIGHTS), list(WEIGHTS.values())))
    read = {name for line in b.lines for name in line.operands}
    unread = [name for line in b.lines for name in line.targets if name not in read]
    outputs = dict.fromkeys([*unread, b.results[-1], rng.choice(b.results)])
    inputs = tuple(spec for spec in b.inputs if spec.name in read or spec.name in outputs)
    budget = b.choose(1.0, 1.0, 0.3, 0.0) if b.gradients else 1.0
    return Program(inputs, tuple(b.lines), tuple(outputs), matmul=b.choose("auto", "template"), budget=budget)


def with_later_calls(rng, program):
    sizes = sorted({size for spec in program.inputs for size in spec.shape if size > 1})
    later = []
    for _ in range(6):
        changes = [(size, rng.choice([size - 1, size + 1, size + 7, 2 * size, 5 * size])) for size in sizes]
        changes = tuple(rng.sample(changes, rng.randint(min(len(changes), 1), len(changes))))
        inputs = replace(program, later=(changes,)).calls[1]
        affordable = all(math.prod(spec.shape) <= 300_000 for spec in inputs)
        if changes and len(later) < 2 and affordable and is_exact(program, inputs):
            later.append(changes)
    return replace(program, dynamic=True, later=tuple(later))
