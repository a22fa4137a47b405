"""Rotary embedding's exchange of halves, and what only looks like it."""

import pytest
import torch

import solder
from tests.solder.rungs import check, check_gradients, every_rung

ROTATIONS = {
    "slices": lambda x: torch.cat((-x[..., 8:], x[..., :8]), -1),
    "chunks": lambda x: torch.cat((-(halves := x.chunk(2, -1))[1], halves[0]), 2),
    "part of a head": lambda x: torch.cat((-(y := x[..., :12])[..., 6:], y[..., :6]), -1),
}
OTHERS = {
    "in order": lambda x: torch.cat((-x[..., :8], x[..., 8:]), -1),
    "the same half": lambda x: torch.cat((-x[..., 8:], x[..., 8:]), -1),
    "unequal": lambda x: torch.cat((-x[..., 10:], x[..., :10]), -1),
    "of two tensors": lambda x: torch.cat((-x[..., 8:], x.sin()[..., :8]), -1),
    "along another dimension": lambda x: torch.cat((-x[..., 8:], x[..., :8]), 1),
    "of rows": lambda x: torch.cat((-x[:, 8:], x[:, :8]), -1),
    "strided": lambda x: torch.cat((-x[..., 8:], x[..., 0::2]), -1),
    "short of the whole": lambda x: torch.cat((-x[..., 4:8], x[..., :4]), -1),
}


def heads():
    return torch.randn(16, 3, 16).transpose(0, 1)


@every_rung
@pytest.mark.parametrize("name", ROTATIONS)
def test_both_passes(name, rung):
    check_gradients(lambda x, w: [ROTATIONS[name](x * w) * 2], heads(), torch.randn(16), rung=rung)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", [*ROTATIONS, *OTHERS])
def test_the_result_has_eagers_values_and_layout(name, dynamic):
    function = (ROTATIONS | OTHERS)[name]
    check(lambda x: (y := function(x), y.as_strided((y.numel(),), (1,))), heads(), rung="evaluator", dynamic=dynamic)


@pytest.mark.parametrize("name", ROTATIONS)
def test_a_rotation_loads_its_operand_once(name):
    (kernel,) = solder.explain(ROTATIONS[name], heads().to("meta"), arch="sm_90").kernels
    assert kernel.source.count("tl.load") == 1


def test_the_rows_may_depend_on_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(
            lambda x, keep: ROTATIONS["slices"](x[keep]) * 2, torch.randn(6, 16), torch.arange(6) > 1, rung="evaluator"
        )
