"""Writes to an input that are made in place, between reads of its old and its new values."""

import random

import pytest
import torch

from tests.solder.rungs import check


def old_values_into_another_input(x, y, index):
    y[1:3] = x[:2]
    x[0][index] = 1.0
    return x * 2


def overlapping_rows(x, y, index):
    x[1:] = x[:-1].clone()
    before = x.sum(0)
    x[0].index_add_(0, index, y[0, :2])
    return before, x.sum(0)


def old_version_outlives_the_write(x, y, index):
    new = x.index_fill(1, index, 1.0)
    both = new + x
    x.copy_(new)
    return both


def scatters_its_own_values(x, y, index):
    x.index_add_(0, index, x[1:3].flip(1) * 2)
    x[0].scatter_(0, x[0].argsort(), x[0].exp())
    return x + y


def old_version_in_a_product(x, y, index):
    product = x @ y
    x[0][index] = 3.0
    return product + x @ x


@pytest.mark.parametrize("rung", ["evaluator", "cpp"])
@pytest.mark.parametrize(
    "program",
    [
        old_values_into_another_input,
        overlapping_rows,
        scatters_its_own_values,
        old_version_outlives_the_write,
        old_version_in_a_product,
    ],
)
def test_an_early_write_changes_nothing_that_is_read_before_it(program, rung):
    check(program, torch.randn(5, 5), torch.randn(5, 5), torch.tensor([3, 1]), rung=rung)


_VIEWS = ["x[0]", "x[1]", "x[:, 2]", "x[1:, 1]", "x[0, :, :]", "x[:, :, 3]", "x[2].t()", "y"]
_STATEMENTS = [
    "{a}[index] = {b}[:2] * 2",
    "{a}.index_add_(0, index, {b}[1:3].flip(1))",
    "{a}.index_fill_(1, index, 0.5)",
    "{a}[1:3] = {b}[:2].clone()",
    "{a}[1:].mul_(1.5)",
    "{a}[:, 1] += {b}[:3].sum()",
    "results.append({a}.flip(0).cumsum(0))",
    "results.append({a}[:3] @ {b}.t())",
    "results.append(kept + {a}[:3])",
    "kept = {a}[:3].sin()",
    "kept = {a}[:3]",
]


def random_program(seed):
    choose = random.Random(seed).choice
    lines = [choose(_STATEMENTS).format(a=choose(_VIEWS), b=choose(_VIEWS)) for _ in range(5)]
    body = ["results, kept = [], y[:3]", *lines, "return *results, kept * 2, x.sum(1)"]
    exec("def program(x, y, index):\n" + "".join(f"    {line}\n" for line in body), scope := {})
    return scope["program"]


@pytest.mark.parametrize("seed", range(12))
def test_random_writes_and_reads_match_eager(seed):
    check(random_program(seed), torch.randn(4, 4, 4), torch.randn(4, 4), torch.tensor([2, 0]), rung="evaluator")
