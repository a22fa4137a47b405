"""Each family of operations, in each kind of dtype, on each rung, with no fallback."""

import math
import operator
import re

import pytest
import torch
import torch.nn.functional as F

import solder
from solder.frontend.decompositions import decompositions
from solder.ir.ops import TRANSCENDENTALS
from solder.lower.rule import RULES
from tests.solder.rungs import assert_same, check, check_own, every_rung, needs_gpu

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-7, 6e4, math.inf, -math.inf, math.nan]


def sample(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-100, 100, shape).to(dtype) if dtype != torch.bool else torch.rand(shape) < 0.5


floats = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16], ids=str)
def test_unary_functions(dtype, rung):
    names = [*TRANSCENDENTALS, "sqrt", "rsqrt", "floor", "ceil", "trunc", "round", "abs", "sign", "reciprocal"]

    def program(x):
        plain = [getattr(torch, name)(x) for name in [*names, "sigmoid", "relu", "isnan", "isinf", "neg"]]
        return *plain, x**2, x**3, x**-1, x.abs() ** 1.7, x.clamp(-1, 2), F.gelu(x.clamp(-9, 9), approximate="tanh")

    check_own(program, torch.cat([torch.tensor(SPECIAL), torch.randn(60)]).to(dtype), rung=rung)


@every_rung
@floats
def test_binary_functions_on_special_values(dtype, rung):
    def program(a, b):
        compared = a == b, a != b, a < b, a >= b, torch.maximum(a, b), torch.minimum(a, b), torch.atan2(a, b)
        return *compared, a + b, a - b, a * b, a / b, 1 / -a, torch.where(a > 0, a, b)

    values = torch.tensor(SPECIAL).to(dtype)
    check_own(program, values[:, None], values, rung=rung)


@every_rung
def test_float_division_rounds_as_eager_does(rung):
    def program(a, b):
        return a / b, a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")

    a, b = torch.arange(-40.0, 40.0)[:, None], torch.tensor([-7, -3, -0.1, 0.1, 3, 7, 10])
    check_own(program, a, b, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8, torch.uint8], ids=str)
def test_integer_arithmetic(dtype, rung):
    def program(a, b):
        bits = a & b, a | b, a ^ b, ~a, a << (b % 7), a >> (b % 7)
        return *bits, a + b, a * b, -a, a.abs(), a // b, a % b, a.fmod(b), a**3, a / b, a.sum(0), a.float().to(dtype)

    divisors = torch.tensor([[-7], [-1], [1], [3], [100]]).to(dtype)
    check_own(program, sample(dtype, 5, 37), divisors, rung=rung)


@every_rung
def test_bool_logic(rung):
    def program(a, b):
        return (
            a & b,
            a | b,
            a ^ b,
            ~a,
            a + b,
            a * b,
            a < b,
            a.any(1),
            a.all(0),
            a.sum(),
            a.amax(1),
            torch.where(a, b, ~b),
        )

    check_own(program, sample(torch.bool, 9, 21), sample(torch.bool, 21), rung=rung)


@every_rung
def test_type_promotion(rung):
    def program(half, brain, small, flag, scalar):
        mixed = half + brain, half * small, small + flag, small * 2.5, flag + 1, half * scalar, small > 0.5
        return *mixed, torch.cat([half, small, flag]), half.to(torch.int16), brain.half(), half.bool(), small == half

    dtypes = torch.float16, torch.bfloat16, torch.int8, torch.bool
    check_own(program, *(sample(dtype, 19) for dtype in dtypes), torch.tensor(1.5, dtype=torch.float64), rung=rung)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_value_and_every_tie_converts_exactly(dtype, rung):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    ties = ((every[:-1].double() + every[1:].double()) / 2).float()
    singles = torch.cat([ties, ties.nextafter(torch.tensor(0.0)), torch.tensor([65519.9, 65520, 3.4e38, 1e-40])])
    check_own(lambda a, b: (a.float(), b.to(dtype)), every, singles, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_activations_of_16_bit_values_are_off_by_little_more_than_their_rounding(dtype, rung):
    def program(x):
        gelus = [F.gelu(x, approximate=kind) for kind in ("none", "tanh")]
        slopes = [torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=kind) for kind in ("none", "tanh")]
        return torch.stack([x.tanh(), x.sigmoid(), F.silu(x), *gelus, *slopes])

    x = torch.arange(-(2**15), 2**15, 1 if rung in ("cpp", "gpu") else 29).to(torch.int16).view(dtype)
    x = x[x.abs() < 1e9]
    if rung in ("cpp", "gpu"):
        got = torch.compile(program, backend="solder")(x.to("cuda" if rung == "gpu" else "cpu")).cpu().double()
        # A slope passes through 0, where no relative error can hold.
        slack = torch.tensor([3e-8, 3e-8, 3e-8, 2e-7, 2e-7, 1e-5, 1e-5])[:, None]
        assert ((got - program(x.double())).abs() <= 0.7 * torch.finfo(dtype).eps * got.abs() + slack).all()
    else:
        check_own(program, x, rung=rung)


@every_rung
def test_fusion_keeps_the_rounding_of_each_16_bit_step(rung):
    def program(a, b):
        y = a * b + a
        return y - b, y == y.amax()

    check_own(program, sample(torch.bfloat16, 500), sample(torch.bfloat16, 500), rung=rung, tolerance=0)


@every_rung
@floats
def test_reductions(dtype, rung):
    def program(x):
        plain = x.sum(), x.sum(0), x.mean((0, 2)), x.amax(1, keepdim=True), x.amin(-1), x[:3].prod(0), x.norm(dim=2)
        return *plain, x.var(2), *torch.var_mean(x, (0, 1), correction=0), x.argmax(2), x.logsumexp(1)

    check_own(program, sample(dtype, 11, 13, 70), rung=rung)


@every_rung
@floats
def test_normalisations(dtype, rung):
    def program(x, weight):
        norms = F.layer_norm(x, (70,), weight, weight), F.rms_norm(x, (70,), weight), F.group_norm(x, 3)
        return *norms, x.softmax(-1), x.softmax(1), x.log_softmax(0)

    check_own(program, sample(dtype, 10, 12, 70), sample(dtype, 70), rung=rung)


@every_rung
@pytest.mark.parametrize("shape", [(3, 40_009), (40_009, 3), (300, 17_000)], ids=str)
def test_long_reductions_that_are_split_or_looped(shape, rung):
    if shape[0] == 300 and rung in ("evaluator", "interpreter"):
        shape = 2, shape[1]  # Still too long for registers, and too short to split.
    dim = shape.index(max(shape))
    check_own(lambda x: (x.softmax(dim) * 1e4, x.var(dim), x.argmin(dim)), torch.randn(shape), rung=rung)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.bool], ids=str)
def test_movement(dtype, rung):
    def program(x):
        pads = F.pad(x, (2, -1, 0, 3), value=1), F.pad(x, (2, 3), mode="circular")
        joined = (
            torch.cat([x, x[:, :2], x], 1),
            torch.cat([x[:, i : i + 2] for i in range(11)], 1),
            torch.stack([x, x], -1),
        )
        return *pads, *joined, x.flip(0, 2), x.roll(5), x.repeat(2, 1, 1, 2), x.triu(1), x.permute(2, 0, 1).flatten()

    check_own(program, sample(dtype, 3, 12, 40), rung=rung, tolerance=0)


@every_rung
@floats
def test_pooling(dtype, rung):
    def program(x):
        most = *F.max_pool2d(x, 3, 2, 1, return_indices=True), F.max_pool2d(x, (6, 5), 3, dilation=2, ceil_mode=True)
        average = F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool2d(x, 7, 4, 2, ceil_mode=True)
        return *most, *average, F.adaptive_avg_pool2d(x, (5, 3)), F.adaptive_max_pool2d(x, 4), F.avg_pool1d(x[0], 2)

    x = sample(dtype, 2, 3, 14, 17)
    x[0, 0, 3:5, 4] = math.nan
    check_own(program, x, rung=rung)


def test_a_dilated_window_that_holds_no_element():
    check(lambda x: F.max_pool2d(x, 2, 1, 1, 2, return_indices=True), torch.ones(1, 1, 5), rung="cpp")


@every_rung
def test_resizing_and_edge_padding(rung):
    def program(x):
        resized = [F.interpolate(x, size=size) for size in [(14, 18), (5, 4), (20, 11)]]
        exact = F.interpolate(x, size=(10, 36), mode="nearest-exact"), F.interpolate(x[None], scale_factor=2)
        return *resized, *exact, F.pad(x, (3, 2, 1, 4), mode="reflect"), F.pad(x, (3, 2, 1, 4), mode="replicate")

    check_own(program, torch.randn(2, 3, 7, 9).to(memory_format=torch.channels_last), rung=rung, tolerance=0)


@every_rung
def test_creation_and_empty_tensors(rung):
    def program(x, nothing):
        made = (
            torch.arange(3, 40, 4, device=x.device),
            torch.arange(0, 1, 0.125, device=x.device),
            x.new_full((2,), -0.0),
        )
        return (
            *made,
            1 / made[2],
            torch.ones_like(x),
            nothing * 2,
            nothing.sum(0),
            nothing.mean(0),
            F.pad(nothing, (0, 0, 1, 1)),
        )

    check_own(program, torch.randn(5), torch.randn(0, 3), rung=rung)


@every_rung
def test_inputs_that_trade_places(rung):
    def program(a, b, c):
        old = a.clone()
        a.copy_(b)
        b.copy_(old.t())
        c[1:] += c[:-1].clone()
        return old + c

    check_own(program, torch.randn(40, 40), torch.randn(40, 40), torch.randn(40, 40), rung=rung)


@every_rung
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (1, 70, 33), (130, 1, 5), (200, 300, 1), (1100, 40, 140)])
def test_matmul_template_shapes(m, n, k, rung):
    def program(a, b, bias):
        return torch.addmm(bias, a[0], b[0], alpha=0.5).tanh(), torch.bmm(a, b), a[0, :1, :1].expand(m, k) @ b[1]

    check_own(program, torch.randn(2, m, k), torch.randn(2, k, n), torch.randn(n), rung=rung, matmul="template")


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_cpp_math_is_within_three_units_in_the_last_place(name):
    x = torch.cat([torch.arange(-(2**31), 2**31, 2003).int().view(torch.float32), torch.tensor(SPECIAL)])
    got = torch.compile(lambda x: getattr(torch, name)(x), backend="solder")(x)
    exact = getattr(torch, name)(x.double())
    finite = exact.float().isfinite()
    assert_same(got[~finite], exact[~finite].float(), "infinities and NaNs")
    size = exact.float().abs()
    unit = size.nextafter(torch.tensor(math.inf)).double() - size.double()
    assert ((got - exact).abs() / unit)[finite].max() <= 3


@every_rung
@pytest.mark.parametrize("fn", [torch.tanh, torch.sigmoid, torch.sin, F.gelu])
def test_a_value_computed_in_two_loops_equals_itself(fn, rung):
    def program(x, image):
        y = fn(x)
        found = (y == y.amax(1, keepdim=True)).any(1)
        return found, y.argmax(1), F.max_pool2d(fn(image), 6, return_indices=True)[1]

    # Far enough apart that the last bits cannot change which is largest.
    rows, image = (torch.rand(300, 13).argsort(1) + torch.rand(300, 1)) / 13, torch.randperm(576).view(4, 12, 12) / 576
    check_own(program, rows, image, rung=rung)


@pytest.mark.parametrize("rung", ["cpp", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_scalars_are_rounded_to_16_bits_only_where_eager_rounds_them(dtype, rung):
    def program(x, scalar):
        return x * 0.9971, x * 1e5, x + 0.9971, 0.9971 - x, x * scalar, scalar * x, x + scalar

    check_own(program, sample(dtype, 4000), torch.tensor(0.9971), rung=rung, tolerance=0)


@pytest.mark.parametrize("rung", ["cpp", pytest.param("gpu", marks=needs_gpu)])
def test_a_sum_stays_accurate_at_sizes_far_from_those_it_was_compiled_for(rung):
    check(lambda x: x.mean(0), torch.randn(9, 3), rung=rung, dynamic=True, then=[(torch.full((1_000_000, 3), 0.1),)])


LIBRARY_WORK = "convolution convolution_backward _cdist_forward _pdist_forward _fft_c2r _fft_r2c _embedding_bag"
NOT_FOR_A_KERNEL = "rand randn randperm nonzero _local_scalar_dense resize_"


def test_every_operation_of_core_aten_is_compiled_but_for_those_listed():
    def is_left_to_aten(op):
        is_composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        is_compiled = op in RULES or op in decompositions() or op.is_view or is_composite
        return torch.Tag.core in op.tags and not is_compiled and "sym_" not in op.name() and ".out" not in op.name()

    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    ops = [operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten) for name in names]
    left = {op.overloadpacket.__name__ for op in ops if is_left_to_aten(op)}
    assert left <= {*LIBRARY_WORK.split(), *NOT_FOR_A_KERNEL.split()} and "convolution" in left


@every_rung
@pytest.mark.parametrize("length", [32768, 33003])
def test_rows_whose_parts_use_their_own_maximum_or_mean(length, rung):
    x = torch.randn(5, length) + torch.linspace(0, 30, length)
    x[1, :20000], x[2], x[3, -1], x[4, 7] = -math.inf, -math.inf, math.inf, math.nan
    distant = torch.randn(2, length) + torch.linspace(1000, 1002, length)

    def program(x, distant):
        off_centre = x - x.mean(1, keepdim=True).nan_to_num(0, 0, 0)
        return (
            off_centre.square().mean(1),
            x.softmax(1) * 1000,
            x.logsumexp(1),
            x.var(1),
            *torch.var_mean(distant, 1),
            distant.std(),
        )

    check_own(program, x, distant, rung=rung)


@pytest.mark.parametrize("rung", ["interpreter", "sm_90", pytest.param("gpu", marks=needs_gpu)])
def test_full_blocks_of_an_odd_size_keep_their_wide_accesses(rung, monkeypatch):
    monkeypatch.setattr("solder.schedule.tile_triton._MIN_POINTS_TO_PEEL", 1)
    x = torch.randn(3001).half()
    check_own(lambda x, total: (x * 2, total.add_(x)), x, x.clone(), rung=rung)
    check_own(lambda x: x * 2, x, rung=rung, dynamic=True, then=[(x[:5].clone(),), (x[:2048].clone(),)])
    if rung == "sm_90":
        (kernel,) = solder.explain(lambda x: x * 2, torch.empty(10**6 + 1, device="meta")).kernels
        assert "ld.global.v4" in kernel.ptx and "st.global.v4" in kernel.ptx


@pytest.mark.parametrize("length", [3001, 4001, 8001])
def test_a_row_of_an_odd_size_needs_only_one_full_block_for_wide_loads(length):
    rows = torch.empty(4096, 8192, dtype=torch.bfloat16, device="meta")
    (kernel,) = solder.explain(lambda x: x[:, :length] * 2, rows).kernels
    assert re.search(r"ld\.global\S*\.v4", kernel.ptx)


@every_rung
def test_a_sum_over_one_chosen_position_which_may_lie_outside_the_row(rung):
    def program(chosen, value, weights):
        hit = torch.arange(20, device=chosen.device) == chosen
        return [torch.where(hit & (chosen != 3), *terms).sum(1) for terms in ((value, 0), (weights, 0), (value, 1))]

    value = torch.tensor([1, 2, math.inf, 4, math.nan, 6])[:, None]
    check_own(program, torch.tensor([-1, 0, 3, 19, 20, 7])[:, None], value, torch.randn(20), rung=rung)
