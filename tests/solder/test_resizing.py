"""Resizing by whole factors, and by those too small to add an element, which ATen ignores in some modes and passes."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import solder
from tests.solder.rungs import DEVICES, Evaluator, assert_same, check

RANKS = {"linear": [1], "bilinear": [2], "bicubic": [2], "trilinear": [3], "nearest": [1, 2, 3], "nearest-exact": [2]}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("mode", "rank"), [(mode, rank) for mode, ranks in RANKS.items() for rank in ranks])
def test_results_and_gradients_are_eagers(mode, rank, device):
    def resize(x):
        factors = [(1.1, 0.6, 1.0), (1.1, 1.1, 1.1), (2.1, 2.1, 2.1)]
        return [F.interpolate(x, scale_factor=one[:rank], mode=mode) for one in factors]

    x = torch.randn(2, *(5, 7, 4)[:rank], 3, device=device).movedim(-1, 1).requires_grad_()
    outcomes = []
    for function in (torch.compile(resize, backend="solder", fullgraph=True), resize):
        results = function(x)
        gradient = torch.autograd.grad(results, x, [one.detach().cos() for one in results])
        outcomes.append([results, [one.stride() for one in results], gradient])
    assert_same(*outcomes, mode)


def test_dynamic_sizes_come_to_a_length_that_stays():
    resize = torch.nn.Upsample(scale_factor=1.1, mode="linear")
    compiled = torch.compile(resize, backend="solder", fullgraph=True, dynamic=True)
    for length in (30, 4, 50, 7):
        x = torch.randn(2, 3, length, requires_grad=True)
        outcomes = [[y := fn(x), torch.autograd.grad(y.sin().sum(), x)] for fn in (compiled, resize)]
        assert_same(*outcomes, "the result and its gradient")


def test_under_function_transforms():
    def resize(x):
        return F.interpolate(x, scale_factor=1.1, mode="linear")

    def program(x):
        return torch.vmap(torch.func.grad(lambda x: resize(x).sin().sum()))(x), torch.func.jvp(resize, (x[0],), (x[1],))

    check(program, torch.randn(4, 2, 3, 5), rung="cpp")


def test_inside_a_checkpoint():
    def resize(x):
        return F.interpolate(x, scale_factor=1.1)

    check(lambda x: checkpoint(resize, x, use_reentrant=False), torch.randn(2, 3, 5, 7), rung="cpp")


@pytest.mark.parametrize("factor", [0.5, 1.0, 1.5, 2.0, 3.1])
def test_other_factors_get_a_kernel(factor):
    report = solder.explain(lambda x: F.interpolate(x, scale_factor=factor) + 1, torch.randn(2, 3, 5, 7), arch="cpu")
    assert report.fallbacks == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels_last", [False, True])
def test_whole_factors_repeat_as_in_eager(channels_last, rank, device):
    def resize(x):
        by_factor = [F.interpolate(x, scale_factor=one[:rank]) for one in [(2, 3, 1), (7, 5.0, 6), (1, 1, 1)]]
        return [*by_factor, F.interpolate(x, (15, 14, 8)[:rank], mode="nearest-exact"), F.interpolate(x, 10)]

    x = torch.randn(2, *(5, 7, 4)[:rank], 3, device=device).movedim(-1, 1)
    x = (x if channels_last else x.contiguous()).requires_grad_()
    outcomes = []
    for function in (torch.compile(resize, backend="solder", fullgraph=True), resize):
        results = function(x)
        assert all(one.data_ptr() != x.data_ptr() for one in results)
        gradient = torch.autograd.grad(results, x, [one.detach().cos() for one in results])
        outcomes.append([results, [one.stride() for one in results], gradient])
    assert_same(*outcomes, "results, strides and gradient")


def test_the_gradient_of_repeating_is_no_scatter():
    evaluator, x = Evaluator(), torch.randn(2, 3, 5, 7, requires_grad=True)
    torch.compile(torch.nn.Upsample(scale_factor=2), backend=evaluator)(x).sum().backward()
    assert len(evaluator.kernels) == 2 and not any(kernel.may_collide for kernel in evaluator.kernels)
    assert torch.equal(x.grad, torch.full_like(x, 4))
