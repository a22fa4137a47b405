"""Value ranges, and the conversions that rely on them, against the evaluator on random integer arithmetic."""

import random

import torch

from solder.ir.index import as_index
from solder.ir.memory import dense_buffer
from solder.ir.program import axes_of
from solder.ir.values import apply, const, load, where
from solder.matmul.conversions import with_cheap_conversions
from solder.schedule.ranges import whole_ranges
from tests.solder.evaluate import Machine
from tests.solder.rungs import CPU

CODES = dense_buffer("codes", torch.int8, CPU, (as_index(256),), [0])
ARITHMETIC = ["add", "sub", "mul", "and", "or", "xor", "minimum", "maximum"]


def random_values(chance):
    values = [load(CODES.whole, CODES.whole.index).widened()]
    for _ in range(6):
        a, b = values[-1], chance.choice([*values, const(chance.choice([-200, -8, 3, 15, 100]), torch.int32)])
        small = chance.randint(1, 7)
        choices = [
            apply(chance.choice(ARITHMETIC), a, b),
            apply(chance.choice(["shift_left", "shift_right", "quotient"]), a, small),
            a - apply("quotient", a, small) * small,
            where(a < small, a, b),
            a.to(chance.choice([torch.uint8, torch.int8])).widened(),
        ]
        values.append(chance.choice(choices))
    floats = [one.to(chance.choice([torch.bfloat16, torch.float16, torch.float32])) for one in values]
    return [*values, *floats, *((one.widened() - chance.choice([8, 300, 0.5])).to(one.dtype) for one in floats)]


def test_ranges_hold_and_cheap_conversions_change_nothing():
    machine, changed = Machine({CODES: torch.arange(-128, 128).to(torch.int8)}), 0
    for seed in range(150):
        values = random_values(random.Random(seed))
        cheap = with_cheap_conversions(values, {})
        known = machine.compute([*values, *cheap], axes_of(CODES.whole.index))
        for value, (low, high) in whole_ranges(values).items():
            assert low <= known[value].min().item() and known[value].max().item() <= high, seed
        for before, after in zip(values, cheap, strict=True):
            assert before.dtype == after.dtype and (known[before] == known[after]).all(), seed
            changed += before is not after
    assert changed > 1000
