"""NaN and infinity reach the results that they reach in eager, and no others."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.solder.rungs import check_gradients, check_own, every_rung, needs_gpu

NONFINITE = [math.nan, math.inf, -math.inf]


@every_rung
@pytest.mark.parametrize("mode", ["bilinear", "nearest", pytest.param("bicubic", marks=pytest.mark.slow)])
def test_grid_sample_pads_with_zeros_whatever_the_image_and_the_grid_hold(mode, rung):
    def program(image, grid):
        settings = [("zeros", False), ("border", True), ("reflection", False), ("reflection", True)]
        return [F.grid_sample(image, grid, mode, *setting) for setting in settings]

    image, grid = torch.randn(3, 1, 5, 6), torch.randn(3, 4, 7, 2) * 1.5
    image[:, 0, 0, 0] = grid[0, 0, :3, 0] = grid[1, 1, :3, 1] = torch.tensor(NONFINITE)
    check_own(program, image, grid, rung=rung)


@pytest.mark.slow
def test_grid_sample_reflects_at_any_size_and_distance():
    def program(image, grid):
        return [F.grid_sample(image, grid, mode, "reflection", mode == "bilinear") for mode in ("bilinear", "bicubic")]

    def inputs(height, width, reach):
        return torch.randn(2, 3, height, width).double(), torch.randn(2, 4, 6, 2).double() * reach

    check_own(program, *inputs(5, 7, 1), rung="cpp", dynamic=True, then=[inputs(9, 8, 500)])


@every_rung
def test_a_gradient_does_not_hide_nan(rung):
    def program(x, target, p):
        return F.smooth_l1_loss(x, target, beta=0.5), F.smooth_l1_loss(x, target, reduction="none"), p.logit(0.1)

    # Short, as eager's vector formula for logit disagrees with its scalar and CUDA ones.
    x = torch.tensor([*NONFINITE, 0.05, 0.3, 0.95, -2])
    check_gradients(program, x, torch.zeros(7), x.clone(), rung=rung)


@every_rung
@pytest.mark.parametrize("width", [7, 8])
def test_an_infinity_spreads_as_in_eager(width, rung):
    x = torch.randn(4, width)
    x[:3, 2] = torch.tensor(NONFINITE)
    check_own(lambda x: F.rms_norm(x, [width]), x, rung=rung)
    check_gradients(lambda x: [F.soft_margin_loss(x, torch.ones_like(x))], x, rung=rung)


@every_rung
@pytest.mark.parametrize("loss", [F.soft_margin_loss, F.huber_loss])
@pytest.mark.parametrize("target", [torch.float16, torch.float32, torch.int64])
def test_a_loss_has_the_dtype_and_the_range_of_its_input(loss, target, rung):
    def program(x, signs):
        return [loss(x[:n], signs[:n], reduction=how) for how, n in [("none", 4), ("mean", 3), ("sum", 3)]]

    check_own(program, torch.tensor([0.5, -2, 3, -12]).half(), torch.tensor([1, -1, -1, 1]).to(target), rung=rung)


@every_rung
def test_an_infinite_weight_does_not_meet_a_sequences_padding(rung):
    def program(x, weight):
        return F.conv1d(x, weight, padding=1, groups=2)

    weight = torch.tensor([[[math.inf, 1, 1]], [[1, 1, -math.inf]]])
    check_own(program, torch.ones(2, 2, 5), weight, rung=rung)


@pytest.mark.parametrize("rung", ["evaluator", "interpreter", pytest.param("gpu", marks=needs_gpu)])
def test_nor_does_it_meet_an_images_padding_in_either_pass(rung):
    def program(x):
        return [F.conv2d(x, weight.to(x.device), padding=1, groups=2)]

    weight = torch.ones(2, 1, 3, 3)
    weight[0, 0, 0, 1], weight[1, 0, 2, 2] = math.inf, math.nan
    check_gradients(program, torch.ones(2, 2, 5, 6), rung=rung)
