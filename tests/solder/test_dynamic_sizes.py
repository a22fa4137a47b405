"""Dynamic sizes: those that a view has divided stay in kernels, and split rows may change their shape."""

import pytest
import torch
import torch.nn.functional as F

from solder.ir.index import as_index
from solder.ir.memory import Buffer
from solder.ir.node import replace_nodes
from solder.ir.program import Allocate

from .rungs import check, every_rung, scheduled


def normalised_heads(x):
    heads = x.view(len(x), 6, -1, 8).transpose(1, 2)
    return heads * heads.square().mean(-1, keepdim=True).rsqrt()


def rotated(x):
    low, high = x.transpose(0, 1).chunk(2, -1)
    return torch.cat([-high, low], -1) * 2


PROGRAMS = {
    "heads": (normalised_heads, [(2, 6, 32), (3, 6, 56), (2, 6, 8)]),
    "halves": (rotated, [(3, 4, 10), (5, 2, 7), (3, 4, 2)]),
    "groups": (lambda x: F.group_norm(x, 4, x[0, :, 0], x[1, :, 0]), [(2, 12, 5), (3, 20, 7), (2, 4, 3)]),
    "pixels": (lambda x: F.pixel_shuffle(x, 2) + 1, [(2, 12, 5, 6), (3, 20, 4, 7), (2, 4, 3, 3)]),
}


@pytest.mark.parametrize("rung", ["evaluator", "cpp"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_divided_size_needs_no_library(name, rung):
    program, shapes = PROGRAMS[name]
    first, *others = [(torch.randn(shape),) for shape in shapes]
    assert scheduled(program, *first, dynamic=True).fallbacks == []
    check(program, *first, rung=rung, dynamic=True, then=others)


def test_a_size_that_becomes_zero_gives_an_empty_result():
    def program(x):
        return -x[:, :, : x.shape[2] // 4].transpose(0, 1)

    first, *others = [(torch.randn(2, 5, length),) for length in (12, 3, 4, 9)]
    check(program, *first, rung="evaluator", dynamic=True, then=others)


def row_statistics(x):
    return x.sum(-1), x.amax(-1), x.var(-1), x.logsumexp(-1), x.cumsum(-1), x.t().contiguous().sum(0)


@every_rung
def test_rows_that_were_split_may_come_back_in_any_shape(rung):
    first, *then = (torch.randint(-3, 4, shape).float() for shape in [(2, 70_001), (40, 9), (2, 100_000), (5, 8_800)])
    check(row_statistics, first, rung=rung, dynamic=True, then=[(one,) for one in then])


def test_their_parts_never_take_more_memory_than_they_do():
    (program,) = scheduled(lambda x: x.sum(-1), torch.ones(2, 1_000_003), dynamic=True).programs
    rows, length = next(one for one in program.inputs if isinstance(one, Buffer)).shape
    (parts,) = (step.buffer for step in program.steps if isinstance(step, Allocate) and len(step.buffer.shape) > 1)
    later = {rows.children[0]: as_index(1 << 20), length.children[0]: as_index(8)}
    assert parts.size.hint > 100 and replace_nodes([parts.size], later)[0].static == 1 << 20
