"""Convolutions: their forms, and the layouts around them."""

import random
from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import solder
from solder import target
from solder.frontend.editing import same_layout
from solder.ir.index import ONE, as_index
from solder.schedule.traffic import is_outer_reduction

from .rungs import RUNGS, Evaluator, assert_same, check, check_gradients, check_own, duplicate, scheduled

on_triton = pytest.mark.parametrize("rung", [rung for rung in RUNGS if rung != "cpp"])
CONV = "aten.convolution.default"


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def convolve(x, *args, **settings):
    return getattr(F, f"conv{x.dim() - 2}d")(x, *args, **settings)


DEPTHWISE = {
    "causal": ((2, 6, 19), (6, 1, 4), {"padding": 3}),
    "dilated_1d": ((2, 3, 21), (3, 1, 3), {"padding": 1, "dilation": 4}),
    "3x3": ((2, 8, 7, 14), (8, 1, 3, 3), {"padding": 1}),
    "strided": ((2, 5, 11, 12), (5, 1, 3, 3), {"padding": 1, "stride": 2}),
    "stride_past_the_window": ((1, 4, 13, 9), (4, 1, 2, 3), {"padding": (0, 2), "stride": (3, 1)}),
    "multiplier": ((2, 3, 6, 5), (6, 1, 3, 1), {}),
    "one_pixel": ((1, 4, 1, 1), (4, 1, 3, 3), {"padding": 1}),
    "3d": ((1, 2, 4, 5, 6), (2, 1, 2, 2, 2), {"padding": 1}),
}


@on_triton
@pytest.mark.parametrize("layout", [torch.clone, last])
@pytest.mark.parametrize("case", DEPTHWISE)
def test_depthwise_and_its_gradients_need_no_library(case, layout, rung):
    """Only in 1-D is the weight's gradient solder's too."""
    shape, filters, settings = DEPTHWISE[case]
    frozen = torch.randn(filters).to("cuda" if rung == "gpu" else "cpu")

    def program(x, bias, weight=frozen):
        return [F.silu(convolve(x, weight, bias, groups=shape[1], **settings))]

    trained = [torch.randn(filters)] if len(shape) == 3 else []
    check_gradients(program, layout(torch.randn(shape)), torch.randn(filters[0]), *trained, rung=rung)


def pooled_gradient(x, _weight):
    pooled, positions = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    return torch.ops.aten.max_pool2d_with_indices_backward(
        pooled * 2, x, [3, 3], [2, 2], [1, 1], [1, 1], False, positions
    )


STENCILS = {
    "3x3": lambda x, weight: F.conv2d(x, weight, padding=1, groups=8).relu(),
    "strided": lambda x, weight: F.conv2d(x, weight, stride=2, groups=8),
    "long_row": lambda x, weight: F.conv1d(
        x.as_strided((len(x), 8, 667), (5336, 667, 1)), weight.flatten(2), padding=4, groups=8
    ),
    "pooled_gradient": pooled_gradient,
}


@on_triton
@pytest.mark.parametrize("layout", [torch.clone, last])
@pytest.mark.parametrize("case", STENCILS)
def test_patches_cover_sizes_that_they_do_not_divide(case, layout, rung, monkeypatch):
    monkeypatch.setitem(target._FLAGSHIPS, 90, (1, 232_448))  # Patches are for work that fills the card.
    x = layout(torch.randn(256 if rung == "gpu" else 2, 8, 23, 29))
    evaluator = check(STENCILS[case], x, torch.randn(8, 1, 3, 3), rung=rung)
    assert evaluator is None or any(len(kernel.stores) > len(kernel.writes) for kernel in evaluator.kernels)


@on_triton
@pytest.mark.parametrize("centre", [0, 300])
def test_variance_down_columns_reads_16_bit_elements_once(centre, rung):
    """Distances from the first element, an outlier, would cancel."""
    x = torch.randn(2051, 32) + centre
    x[0] += 3000
    evaluator = check_own(lambda x: torch.var_mean(x.float(), 0), x.half(), rung=rung, tolerance=3e-6)
    assert evaluator is None or max(evaluator.kernels[0].reduction_depth.values()) == 1


@on_triton
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(2, 12, 13, 11), (1, 12, 67, 71)], ids=str)
def test_groups_of_channels_last_are_reduced_down_their_columns(shape, dynamic, rung):
    def program(x):
        groups = x.unflatten(1, (4, 3)).float()
        return *torch.var_mean(groups, (2, 3, 4)), groups.amax((2, 3, 4))

    evaluator = check_own(program, last(torch.randn(shape) + 3).half(), dynamic=dynamic, rung=rung)
    assert evaluator is None or is_outer_reduction(evaluator.kernels[0])


@on_triton
@pytest.mark.parametrize("layout", [torch.clone, last])
def test_depthwise_with_dynamic_sizes(layout, rung):
    layer = nn.Conv2d(4, 4, 3, 2, 1, groups=4).requires_grad_(False).to("cuda" if rung == "gpu" else "cpu")
    first, second = (layout(torch.randn(shape)) for shape in [(2, 4, 9, 12), (3, 4, 6, 7)])
    check_own(lambda x: layer(x).relu(), first, then=[(second,)], dynamic=True, rung=rung)


@pytest.mark.parametrize("rung", ["interpreter", RUNGS[-1]])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layer", [(16, 16, 3, 1, 1, 1, 16), (16, 8, 1), (3, 16, 3)], ids=["depthwise", "1x1", "first"])
def test_a_form_is_as_accurate_as_eager(layer, dtype, rung):
    device = "cuda" if rung == "gpu" else "cpu"
    model = nn.Conv2d(*layer, device=device, dtype=dtype).requires_grad_(False)
    x = last(torch.randn(2, layer[0], 9, 9, device=device, dtype=dtype))
    ours, eagers = torch.compile(model, backend="solder", options={"target": "triton"})(x), model(x)
    exact = model.double()(x.double())
    assert (ours - exact).norm() <= 1.01 * (eagers - exact).norm()


def test_a_reduction_of_two_layouts_is_tiled_both_ways():
    x = meta(32, 64, 28, 28)
    first, _second = solder.explain(lambda a, b: (a * b).sum((0, 2, 3)), x, last(x)).kernels
    assert "[None, :]" in first.source and "[:, None]" in first.source


def test_causal_depthwise_is_one_kernel_that_moves_each_element_once():
    x = meta(4, 512, 2048)
    report = solder.explain(lambda x, w: F.silu(F.conv1d(x, w, padding=3, groups=512)[..., :2048]), x, meta(512, 1, 4))
    (kernel,) = report.kernels
    assert report.fallbacks == [] and kernel.bytes_moved < 2.01 * x.nbytes


@on_triton
@pytest.mark.parametrize("layout", [torch.clone, last])
@pytest.mark.parametrize("shape", [(2, 5, 4, 6), (1, 5, 16), (3, 5, 1, 1)], ids=str)
def test_1x1_is_a_matmul(shape, layout, rung):
    x, weight, bias = layout(torch.randn(shape)), torch.randn(7, 5, *[1] * len(shape[2:])), torch.randn(7)
    check_own(lambda *args: convolve(*args).relu(), x.half(), weight.half(), bias.half(), rung=rung, tolerance=1e-2)


def test_1x1_takes_its_epilogue():
    args = last(meta(64, 64, 56, 56)), meta(256, 64, 1, 1), last(meta(64, 256, 56, 56))
    report = solder.explain(lambda x, w, y: (F.conv2d(x, w) + y).relu(), *args)
    assert report.fallbacks == [] and [kernel.ops[0] for kernel in report.kernels] == ["mm"]


@pytest.mark.parametrize(
    ("for_convolutions", "for_matmuls", "fallbacks"), [(False, False, []), (False, True, [CONV]), (True, False, [CONV])]
)
def test_1x1_in_fp32_keeps_the_precision_of_convolutions(
    for_convolutions, for_matmuls, fallbacks, monkeypatch, request
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", for_convolutions)
    request.addfinalizer(partial(torch.set_float32_matmul_precision, "highest"))
    torch.set_float32_matmul_precision("high" if for_matmuls else "highest")
    args = last(torch.randn(2, 8, 4, 4)), torch.randn(8, 8, 1, 1)
    assert scheduled(lambda x, w: F.conv2d(x, w), *args, matmul="template").fallbacks == fallbacks


# What follows a convolution whose result is channels-last, though eager's is not.
USES = {
    "returned": lambda y: [y],
    "flattened": lambda y: [y.relu().view(2, -1) * 2],
    "tokens": lambda y: [F.layer_norm(y.flatten(2).transpose(1, 2), [8]) @ torch.ones(8, 3, device=y.device)],
    "views_returned": lambda y: [y[:, 2:], y.permute(0, 2, 3, 1), *y.chunk(2, 2)],
    "shuffled": lambda y: [y.view(2, 2, 4, 6, 5).transpose(1, 2).reshape(2, 8, 6, 5) + y],
    "as_strided": lambda y: [(y * 2)[1:].as_strided((5, 7), (3, 2), 11) + 1],
    "library": lambda y: [y.cumsum(1), torch.fft.rfft(y).abs(), y.sort(-1).values],
    "pooled": lambda y: [F.max_pool2d(y, 3, 2, 1), F.avg_pool2d(y, 2), y.mean((2, 3))],
    "normalised": lambda y: [F.group_norm(y, 2) * y, F.batch_norm(y, None, None, training=True) * y],
    "resized": lambda y: [torch.cat([F.interpolate(y, scale_factor=2), F.pad(y, (2, 3, 3, 3))], 1)],
    "updated": lambda y: [y.clone().index_fill_(1, torch.tensor([1], device=y.device), 0), y[:, 1:3].mul_(2)],
    "bits": lambda y: [y * (y.view(torch.int32) < 0), y * (y.view(torch.int8)[..., 3::4] < 0)],
}


def results_and_gradients(program, args, device):
    inputs = [arg.requires_grad_() for arg in duplicate(args, device)]
    outputs = program(*inputs)
    torch.manual_seed(0)
    return [*outputs, *torch.autograd.grad(outputs, inputs, [torch.randn(one.shape).to(one) for one in outputs])]


@pytest.mark.parametrize("rung", ["evaluator", RUNGS[-1]])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("use", USES)
def test_the_caller_sees_the_values_and_strides_of_eager(use, dynamic, rung):
    def program(x, weight, bias):
        return USES[use](F.conv2d(x, weight, bias, padding=1))

    # Small integers, which TF32 multiplies exactly.
    args = torch.randint(-4, 5, (2, 4, 6, 5)).float(), torch.randint(-99, 99, (8, 4, 3, 3)) / 64, torch.randn(8)
    backend, device = (Evaluator(every_pass=False), "cpu") if rung == "evaluator" else ("solder", "cuda")
    got = results_and_gradients(torch.compile(program, backend=backend, dynamic=dynamic), args, device)
    want = results_and_gradients(program, args, device)
    assert_same(got, want, "results and gradients", 3e-2 if rung == "gpu" else None)
    assert [one.stride() for one in got] == [one.stride() for one in want]


def test_returned_views_still_alias_each_other():
    def program(x, weight):
        y = F.conv2d(x, weight)
        return y, y[:, 1]

    whole, part = torch.compile(program, backend=Evaluator())(torch.randn(2, 3, 5, 5), torch.randn(4, 3, 3, 3))
    part.zero_()
    assert not whole[:, 1].any()


@pytest.mark.parametrize(("image", "channels"), [(3, 8), (5, 1)], ids=["one_pixel", "one_channel"])
def test_autograd_sees_that_a_saved_result_was_overwritten(image, channels):
    """These results are channels-first and channels-last at once."""

    def program(x, weight):
        y = F.conv2d(x, weight)
        return y, y.sin()

    args = torch.randn(2, 8, image, image, requires_grad=True), torch.randn(channels, 8, 3, 3)
    y, z = torch.compile(program, backend="solder", options={"target": "triton"})(*args)
    y.mul_(3)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


def test_the_library_is_given_the_layout_of_eager_unless_layouts_are_converted(monkeypatch):
    def program(x, first, second):
        return [F.conv2d(F.conv2d(x, first), second)]

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    args = torch.randn(5, 2, 6, 8).permute(1, 3, 0, 2), torch.randn(8, 8, 1, 1), torch.randn(8, 8, 3, 3)
    got, want = torch.compile(program, backend=Evaluator())(*args), program(*args)
    assert_same(got, want, "the result")
    assert got[0].stride() == want[0].stride()


def test_a_network_trains_channels_last():
    model = nn.Sequential(
        *(nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 6, 3, groups=2), nn.ConvTranspose2d(6, 4, 3, 2), nn.Flatten()),
    )
    x, evaluator, image = torch.randn(2, 4, 14, 12), Evaluator(every_pass=False), (as_index(14), as_index(12))
    results = []
    for function in (torch.compile(model, backend=evaluator), model):
        output = function(x)
        results.append([output, *torch.autograd.grad(output.square().mean(), list(model.parameters()))])
    assert_same(*results, "results and gradients")
    images = {one for kernel in evaluator.kernels for one in kernel.reads if one.shape[1:] == (as_index(8), *image)}
    assert images and all(one.strides[1] is ONE for one in images)


@pytest.mark.parametrize("rung", ["evaluator", RUNGS[-1]])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "layer",
    [(3, 16, 3, 2, 1), (3, 8, (5, 7), (2, 3), (3, 2)), (1, 24, 4, 4), (4, 4, 3, 1, 1, 1, 4), (72, 72, 3, 2, 1, 1, 3)],
    ids=["whole_window", "width", "patches", "depthwise", "padded_groups"],
)
def test_a_layer_whose_channels_are_rearranged_trains(layer, dynamic, rung):
    backend, device = (Evaluator(every_pass=False), "cpu") if rung == "evaluator" else ("solder", "cuda")
    model, x = nn.Conv2d(*layer, device=device), torch.randn(2, layer[0], 17, 22, device=device, requires_grad=True)
    results = []
    for function in (torch.compile(model, backend=backend, dynamic=dynamic), model):
        output = function(x)
        results.append([output, *torch.autograd.grad(output.square().mean(), [x, *model.parameters()])])
    assert_same(*results, "results and gradients", 3e-3 if rung == "gpu" else None)


@pytest.mark.parametrize(("width", "padded"), [(4, 4), (6, 8), (24, 32), (32, 32), (120, 128), (168, 168)])
def test_the_library_gets_groups_whose_width_is_a_power_of_two(width, padded):
    report = solder.explain(partial(F.conv2d, groups=3), meta(2, 3 * width, 9, 9), meta(3 * width, width, 3, 3))
    assert report.fallbacks == [CONV] and f"bf16[2, {3 * padded}, 7, 7]" in report.ir


def test_dynamic_sizes_that_a_stride_has_divided_stay_in_kernels():
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
    evaluator, x = Evaluator(every_pass=False), torch.randn(5, 3, 18, 22)
    results = []
    for function in (torch.compile(model, backend=evaluator, dynamic=True), model):
        results.append(torch.autograd.grad(function(x).sum(), list(model.parameters())))
    assert_same(*results, "gradients")
    assert evaluator.fallbacks == [CONV, "aten.convolution_backward.default"]


def test_a_patch_embedding_is_a_matmul():
    report = solder.explain(lambda x, w: F.conv2d(x, w, stride=16), meta(8, 3, 224, 224), meta(768, 3, 16, 16))
    assert CONV not in report.fallbacks


def test_the_backward_pass_reads_narrow_positions_and_no_result_of_relu():
    def program(x, weight):
        return [F.max_pool2d(F.batch_norm(F.conv2d(x, weight), None, None, training=True).relu(), 3, 2)]

    evaluator, args = Evaluator(every_pass=False), (torch.randn(4, 8, 13, 13), torch.randn(8, 8, 3, 3))
    got = results_and_gradients(torch.compile(program, backend=evaluator), args, "cpu")
    assert_same(got, results_and_gradients(program, args, "cpu"), "results and gradients", 1e-3)
    read = {one for kernel in evaluator.programs[1].kernels for one in kernel.reads} & evaluator.programs[1].external
    assert {one.dtype for one in read} == {torch.float32, torch.int16}
    assert sum(one.size.hint == 4 * 8 * 11 * 11 for one in read) == 1


def test_layouts_stay_without_tensor_cores(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    evaluator = scheduled(lambda x, w: F.conv2d(x, w), torch.randn(2, 4, 6, 6), torch.randn(4, 4, 3, 3))
    assert evaluator.kernels == [] and evaluator.fallbacks == [CONV]


def test_a_cpu_keeps_channels_last_between_the_librarys_convolutions():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    x = torch.randn(2, 3, 12, 11)
    evaluator = scheduled(model.requires_grad_(False), x, arch="cpu")
    between = {
        one for kernel in evaluator.kernels for one in kernel.writes if one.shape[:2] == (as_index(2), as_index(8))
    }
    assert evaluator.fallbacks == [CONV] * 3
    assert between and all(one.strides[1] is ONE for one in between)
    check_own(model, x, rung="cpp")


def test_a_cpu_fuses_a_short_depthwise_window_along_a_sequence():
    def program(x, weight, bias):
        return [F.silu(F.conv1d(x, weight, bias, padding=3, groups=6)[..., :37])]

    check_gradients(program, torch.randn(2, 6, 37), torch.randn(6, 1, 4), torch.randn(6), rung="cpp")
    assert solder.explain(program, torch.randn(2, 6, 37), torch.randn(6, 1, 4), None, arch="cpu").fallbacks == []


@pytest.mark.parametrize("seed", range(8))
def test_random_layers_train_on_a_cpu_as_in_eager(seed):
    """ATen picks among several implementations, which lay out their results differently."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rank, groups, is_transposed = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 4]), draw.random() < 0.3
    channels = [groups * draw.choice([1, 1, 3]) for _ in range(3)]
    kind = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    first, second = (
        kind(*pair, draw.choice([1, 3]), draw.choice([1, 2]), groups=groups, bias=draw.random() < 0.5)
        for pair in pairwise(channels)
    )
    model = nn.Sequential(first, nn.Tanh(), second)
    x = draw.choice([torch.clone, last])(torch.randn(draw.choice([1, 2]), channels[0], *[draw.choice([7, 8])] * rank))
    compiled = torch.compile(model, backend=Evaluator("cpu", every_pass=False), dynamic=draw.random() < 0.3)
    results = []
    for function in (compiled, model):
        output = function(x.requires_grad_())
        results.append([output, *torch.autograd.grad(output.square().mean(), [x, *model.parameters()])])
    assert_same(*results, "results and gradients")
    assert same_layout(results[0][0], results[1][0])


@on_triton
def test_an_input_can_be_overwritten_by_its_convolution(rung):
    def program(x, weight):
        x.copy_(F.conv2d(x, weight, padding=1, groups=8))

    check(program, last(torch.randn(2, 8, 8, 8)), torch.randn(8, 1, 3, 3), rung=rung)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    "change",
    [
        {"bias": torch.randn(1)},
        {"bias": torch.randn(4, dtype=torch.float64)},
        {"padding": -1},
        {"dilation": 0},
        {"input": torch.randn(2, 8, 8, 8)},
    ],
    ids=["bias_shape", "bias_type", "padding", "dilation", "channels"],
)
def test_bad_arguments_are_still_errors(change, groups):
    arguments = {"input": torch.randn(2, 4, 8, 8), "weight": torch.randn(4, 4 // groups, 3, 3), **change}
    with pytest.raises(RuntimeError):
        F.conv2d(**arguments, groups=groups)
    with pytest.raises(RuntimeError) as caught:
        torch.compile(lambda: F.conv2d(**arguments, groups=groups), backend=Evaluator())()
    assert "CompileError" not in str(caught.value)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(2, 8, 5, 6), (3, 8, 6, 6), (2, 4, 6, 6)], ids=str)
def test_a_gradient_of_the_wrong_shape_is_still_an_error(shape, dynamic):
    x, weight = torch.randn(2, 8, 8, 8), torch.randn(8, 1, 3, 3)

    def program(gradient):
        return nn.grad.conv2d_input(x.shape, weight, gradient, groups=8)

    compiled, gradient = torch.compile(program, backend=Evaluator(), dynamic=dynamic), torch.randn(2, 8, 6, 6)
    assert_same(compiled(gradient), program(gradient), "the result")
    for function in (program, compiled):
        with pytest.raises(RuntimeError):
            function(torch.randn(shape))


SEQUENCES = {
    "first layer": (F.conv1d, (2, 1, 50), (16, 1, 10), {"stride": 5}),
    "dilated": (F.conv1d, (2, 16, 21), (8, 16, 3), {"padding": 2, "dilation": 2}),
    "groups": (F.conv1d, (2, 12, 17), (12, 6, 8), {"padding": 4, "groups": 2}),
    "transposed": (F.conv_transpose1d, (2, 16, 9), (16, 8, 4), {"stride": 2, "output_padding": 1}),
}


@on_triton
@pytest.mark.parametrize("case", SEQUENCES)
def test_a_sequence_is_convolved_as_an_image_of_one_row(case, rung):
    op, shape, filters, settings = SEQUENCES[case]

    def program(x, weight, bias):
        result, pull_back = torch.func.vjp(lambda *operands: op(*operands, **settings), x, weight, bias)
        return result, *pull_back(result.sign())

    channels = filters[0] if op is F.conv1d else filters[1]
    x, longer, *layer = (torch.randint(-2, 3, size).half() for size in (shape, (3, shape[1], 77), filters, (channels,)))
    evaluator = check(program, x, *layer, rung=rung, dynamic=None, then=[(longer, *layer)])
    calls = [step for one in evaluator.programs for step in one.steps if hasattr(step, "fallback")] if evaluator else []
    assert all(call.args[0].rank == 4 for call in calls if "convolution" in str(call.fallback))
