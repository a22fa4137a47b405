"""The shapes that loops take on a CPU. Each program has several results, so that one build serves them all."""

import itertools
import random
import re

import numpy
import pytest
import torch
import torch.nn.functional as F

import solder
from solder.ir.index import Var, as_index
from solder.ir.segments import boundary_of
from solder.schedule.traffic import is_outer_reduction
from tests.solder.evaluate import Machine
from tests.solder.rungs import check, scheduled


def whole(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape).to(dtype)


def source(fn, *args):
    return "".join(kernel.source for kernel in solder.explain(fn, *args, arch="cpu").kernels)


def test_a_condition_changes_at_its_boundary():
    draw, axis, turns = random.Random(0), Var(as_index(40), "x", False), 0
    for _ in range(300):
        inner = (axis.index * draw.choice([1, -1, 2, -3]) + draw.randint(-9, 9)) // draw.choice([1, 1, 2, 5])
        condition = inner * draw.choice([1, -1, 2, -3]) + draw.randint(-30, 30)
        if boundary := boundary_of(condition, axis):
            satisfied = Machine({}).compute([condition], [axis])[condition] >= 0
            assert torch.equal(satisfied, (torch.arange(40) >= boundary.position.static) == boundary.rising)
            turns += 1
    assert turns > 200


def movements(a, b):
    joined = torch.cat([a.relu(), b * 2], 1)
    return joined, joined.sum(1), F.pad(a, (2, 1, 1, 0), value=3) + 1, b.roll(5, 1), torch.cat([b, -b]) + 1


def test_the_segments_of_a_row_need_no_masks():
    assert "bool" not in source(lambda a, b: torch.cat([a, F.pad(b, (1, 2))], 1) * 2, whole(3, 70), whole(3, 40))
    assert "%" not in source(lambda x: x.roll(3, 1), whole(3, 70))
    assert "clamp" not in source(lambda x: F.pad(x, (2, 3), mode="reflect"), whole(3, 70))


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float16, False), (torch.bfloat16, True)])
def test_split_loops(dtype, dynamic):
    sizes = [(3, 1030, 37), (2, 9, 1100)][: 1 + dynamic]
    first, *others = [(whole(rows, left, dtype=dtype), whole(rows, right, dtype=dtype)) for rows, left, right in sizes]
    check(movements, *first, rung="cpp", tolerance=0, dynamic=dynamic, then=others)


def test_a_softmax_takes_each_exponential_once():
    assert source(lambda x: x.softmax(1), whole(40, 128)).count("vector_exp") == 1


def test_rows_that_outgrow_their_room_or_their_accumulators():
    def program(x):
        return x.softmax(1) * x.shape[1]

    check(program, torch.randn(40, 50), rung="cpp", dynamic=True, then=[(torch.randn(2, 300_000),)])


def test_the_end_of_a_row_counts_once():
    def program(x, y):
        return x.sum(1), x.amin(1), x - x.amax(1, keepdim=True), y.sub_(y.sum(1, keepdim=True))

    check(program, whole(5, 49), whole(5, 83), rung="cpp", tolerance=0)


def test_tiles_with_ragged_edges():
    dtypes = [torch.int8, torch.bfloat16, torch.float32, torch.int64]
    inputs = [whole(2, 35, 67 + dtype.itemsize, dtype=dtype) for dtype in dtypes]

    def program(*tensors):
        return [x.transpose(1, 2).contiguous() for x in tensors]

    assert source(program, *inputs).count("load_transposed(") == len(dtypes)
    check(program, *inputs, rung="cpp", tolerance=0)


def test_columns_share_their_costly_values():
    def program(x, scale):
        return x * (scale * scale).sqrt()

    inputs = whole(35, 270), whole(270)
    assert "steady" in source(program, *inputs)
    check(program, *inputs, rung="cpp", tolerance=0)


def test_unrolled_points_do_not_overwrite_what_they_read():
    def program(x, index):
        y = x.scatter_add(2, index, x)
        y[:, 1:] = 3
        return y

    check(program, whole(2, 2, 1), torch.zeros(2, 2, 1, dtype=torch.int64), rung="cpp", tolerance=0)


def test_short_rows_and_interleavings():
    def program(x, bias, image):
        return x + bias, F.interpolate(image, scale_factor=2.0), F.max_pool2d(image, 2).sum((1, 2, 3))

    inputs = whole(50, 3), whole(3), whole(2, 2, 6, 40)
    assert max(len(kernel.stores) for kernel in scheduled(program, *inputs, arch="cpu").kernels) >= 3
    check(program, *inputs, rung="cpp", tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_short_float_rounds_as_in_eager(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    wide = torch.randint(-(2**31), 2**31, x.shape, dtype=torch.int32).view(torch.float32)

    def program(x, y, wide):
        return x * y + x, x * 0.5 - y, (x * -4).relu(), wide.to(dtype) + x, wide.to(dtype)

    check(program, x, x[torch.randperm(len(x))], wide, rung="cpp", tolerance=0)


def test_functions_are_within_three_units_in_the_last_place():
    names = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tanh", "erf"]
    names += ["tan", "sinh", "cosh", "asinh", "acosh", "atanh", "atan", "asin", "acos"]
    special = [0.0, -0.0, 1, -1, 2, -3, 0.5, 1000, 1e-45, torch.inf, -torch.inf, torch.nan]
    bases, powers = torch.tensor(list(itertools.product(special, special))).T
    any_bits = torch.randint(-(2**31), 2**31, (20_000,), dtype=torch.int32).view(torch.float32)
    x = torch.cat([bases, any_bits, torch.randn(20_000), torch.randn(20_000) * 40])
    y = torch.cat([powers, torch.randn(30_000) * 3, (torch.randn(30_000) * 9).round()])

    def program(x, y):
        return [*(getattr(torch, name)(x) for name in names), x**y, x.atan2(y), x.hypot(y)]

    singles, exact = torch.compile(program, backend="solder")(x, y), program(x.double(), y.double())
    for name, got, want in zip([*names, "pow", "atan2", "hypot"], singles, exact, strict=True):
        finite, size = want.float().isfinite(), want.float().abs()
        unit = size.nextafter(torch.tensor(torch.inf)) - size
        assert ((got - want).abs() <= 3 * unit)[finite].all(), name
        assert torch.equal(got.signbit()[finite], want.signbit()[finite]), name
        torch.testing.assert_close(got[~finite], want.float()[~finite], equal_nan=True, msg=name)


def test_functions_of_doubles():
    special = torch.tensor(
        [0.0, -0.0, 1, -1, 5e-324, 709.7, 710, torch.inf, -torch.inf, torch.nan], dtype=torch.float64
    )
    any_bits = torch.randint(-(2**63), 2**63 - 1, (20_000,)).view(torch.float64)
    x = torch.cat([special, any_bits, *(torch.randn(20_000, dtype=torch.float64) * scale for scale in (1, 300))])

    def program(x):
        return x.exp(), x.expm1(), x.log(), x.log1p(), x.tanh()

    got = torch.compile(program, backend="solder")(x)
    torch.testing.assert_close(got, program(x), rtol=3 * 2.0**-52, atol=2e-323, equal_nan=True)


def test_a_remainder_is_exact():
    special = torch.tensor([0.0, -0.0, 1, -3, 6, 1e-45, 3.4e38, torch.inf, -torch.inf, torch.nan])
    any_bits = torch.randint(-(2**31), 2**31, (50_000, 2), dtype=torch.int32).view(torch.float32)
    x, y = torch.cat([torch.cartesian_prod(special, special), any_bits]).T.contiguous()
    with numpy.errstate(invalid="ignore"):  # Eager overflows where the quotient does.
        want = torch.from_numpy(numpy.fmod(x.numpy(), y.numpy()))
    got = torch.compile(torch.fmod, backend="solder")(x, y)
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(got.view(torch.int32)[~want.isnan()], want.view(torch.int32)[~want.isnan()])


def test_neighbouring_strided_loads_under_one_mask():
    def program(x):
        return [F.unfold(x, 2, 2, (1, 2), (1, 2)), F.unfold(x, 3, 1, 2, (2, 1)), F.pad(x, (1, 2, 2, 1)).flip(2).mT + 1]

    check(program, torch.randn(2, 3, 5, 5), rung="cpp", tolerance=0)


def test_a_size_reaches_a_kernel_whole_and_with_its_sign():
    def program(x, n):
        return x + n, (x * n).flip(0)

    compiled, x = torch.compile(program, backend="solder", dynamic=True), torch.arange(5)
    for n in (3, -7, 2**40 + 1, -(2**50)):
        torch.testing.assert_close(compiled(x, n), program(x, n), rtol=0, atol=0)


def test_masked_gathers_whose_stride_only_the_cpp_compiler_sees():
    def program(a, b):
        return torch.cat([a, b]).index_select(0, torch.arange(9) % 9)

    check(program, whole(6, 2, dtype=torch.int8), whole(3, 2) + 5, rung="cpp", tolerance=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions_transpose_what_runs_the_other_way(dynamic):
    def program(columns, rows):
        x = columns.transpose(1, 2)
        total = rows + x
        return total - total.amax(2, keepdim=True), (x * rows).sum((0, 1)), rows.add_(x.sum(2, keepdim=True))

    first, second = ((whole(2, length, width), whole(2, width, length)) for length, width in [(70, 45), (9, 131)])
    assert "load_transposed(" in source(program, *first) and "store_transposed(" in source(program, *first)
    check(program, *first, rung="cpp", tolerance=0, dynamic=dynamic, then=[second] if dynamic else [])


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
def test_a_masked_tail_touches_nothing_past_its_row(dtype):
    def program(x, y):
        y[:, 1:-1] += x[:, 2:]
        return x.amax(1), (x * 2).sum(0), x > 1

    first, *others = [(whole(3, length, dtype=dtype), whole(3, length, dtype=dtype)) for length in range(133, 3, -7)]
    assert "i32(slot) <" in source(program, *first)
    check(program, *first, rung="cpp", tolerance=0, dynamic=True, then=others)


def test_large_results_are_streamed_at_any_alignment():
    def program(row, column, out):
        out.copy_(row * column)
        return row + column, (row - column).half()[:, 1:].contiguous()

    rows, columns = 2050, 4112
    inputs = whole(columns), whole(rows, 1), torch.zeros(rows * columns + 1)[1:].view(rows, columns)
    assert "stream(" in source(program, *inputs)
    results = torch.compile(program, backend="solder")(*inputs)
    assert torch.equal(inputs[2], inputs[0] * inputs[1])
    torch.testing.assert_close(results, program(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.bfloat16, True), (torch.int64, False)])
def test_gathers_of_near_and_far_elements(dtype, dynamic):
    def program(x, columns):
        return x[:, columns], x[:, columns].amax(1), x.flip(0).gather(1, columns.expand(len(x), -1) % 7)

    def inputs(rows, width, count):
        """Runs of columns that rise, fall, end at either edge, span just under and over two vectors, and scatter."""
        runs = [torch.arange(count) * step // 15 for step in (7, 31, 32)]
        columns = torch.cat([*runs, width - 1 - runs[0], torch.randint(width, (count,))]) % width
        return torch.randperm(rows * width).remainder(251).to(dtype).view(rows, width), columns

    first, *others = inputs(3, 90, 32), inputs(2, 9, 2), inputs(2, 200, 213)
    assert "gather(" in source(program, *first)
    check(program, *first, rung="cpp", tolerance=0, dynamic=dynamic, then=others if dynamic else [])


def test_resizing_finds_its_columns_once_for_many_rows():
    def program(x):
        return F.interpolate(x, size=(23, 301), mode="bilinear"), F.interpolate(x, size=(9, 19))

    x = torch.randn(2, 3, 11, 130)
    assert "gather(" in source(program, x) and "offsets" not in source(lambda x: program(x)[0], x)
    check(program, x, rung="cpp")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64])
def test_every_second_element_of_a_short_row(dtype):
    def program(x):
        return x[:, ::2] * 2, F.pad(x, (0, 0, 1, 1))[:, 1::2] + 1

    first, *others = [(torch.randint(100, (3, length)).to(dtype),) for length in range(71, 4, -6)]
    assert "load_alternating(" in source(program, *first)
    check(program, *first, rung="cpp", tolerance=0, dynamic=True, then=others)


def test_a_reduction_unrolls_its_period():
    def program(x, y):
        doubled = x.repeat_interleave(2, 1) + y
        centred = doubled - doubled.amax(1, keepdim=True)
        return centred - centred.sum(1, keepdim=True), doubled.amin(1)

    inputs = whole(5, 75), whole(5, 150)
    assert not re.search(r"\br / 2\b", source(program, *inputs))
    check(program, *inputs, rung="cpp", tolerance=0)


def test_few_columns_are_reduced_along_their_rows():
    def program(points):
        return points.sum(0), points - points.amin(0)

    points = whole(1001, 3)
    assert not any(map(is_outer_reduction, scheduled(program, points, arch="cpu").kernels))
    check(program, points, rung="cpp", tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_activations_of_every_short_float(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    x = x[~x.isinf()]

    def program(x):
        return x.sigmoid(), F.silu(x), x.tanh(), F.gelu(x)

    for got, want in zip(torch.compile(program, backend="solder")(x), program(x.double()), strict=True):
        torch.testing.assert_close(got.double(), want, rtol=torch.finfo(dtype).eps, atol=1e-5, equal_nan=True)


def test_the_end_of_a_dynamic_row_counts_once():
    def program(x):
        return x.sum(1), x.amin(1), x - x.sum(1, keepdim=True), x.softmax(1)

    first, *others = [(whole(3, length),) for length in (49, 2, 15, 16, 17, 31, 32, 33, 48, 64, 95)]
    check(program, *first, rung="cpp", dynamic=True, then=others)


def test_a_strided_window_over_dynamic_sizes_needs_no_masks_along_its_row():
    def program(x):
        return F.max_pool2d(x, 3, 2, 1)

    first, *others = [(whole(2, 3, 9, width),) for width in (60, 5, 6, 33, 34)]
    (kernel,) = scheduled(program, *first, arch="cpu", dynamic=True).kernels
    assert len(kernel.tiling.split_points) == 2
    check(program, *first, rung="cpp", tolerance=0, dynamic=True, then=others)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_period_need_not_divide_its_row(dynamic):
    def program(x, y, scale):
        tripled = x.repeat_interleave(3, 1)[:, : y.shape[1]]
        return x.repeat_interleave(2, 1)[:, : y.shape[1]] * scale + y, (y - tripled)[:, 1:] * 2

    first, *others = [(whole(4, 50), whole(4, width), whole(4, 1)) for width in (71, 70, 5, 72)]
    assert not re.search(r"\bx / 2\b", source(program, *first))
    check(program, *first, rung="cpp", tolerance=0, dynamic=dynamic, then=others if dynamic else [])


def test_a_masked_load_that_skips_elements_has_a_loop_of_its_own():
    def program(x):
        return (F.pad(x.T, (2, 1, 1, 2)).relu() * 3).contiguous()

    x = whole(40, 21)
    assert "loaded" in source(program, x)
    check(program, x, rung="cpp", tolerance=0)


def test_a_gather_from_a_buffer_of_which_the_kernel_knows_only_a_row():
    def program(x, columns):
        return x[1, columns] * 2

    inputs = whole(5, 70), torch.arange(40) // 2
    check(program, *inputs, rung="cpp", tolerance=0, dynamic=True)


def test_a_masked_load_keeps_its_address_while_an_outer_loop_runs():
    def program(x):
        return list(x.sort(dim=0, descending=True, stable=True))

    check(program, whole(17, 6, 13, dtype=torch.int32)[:, :5, :12], rung="cpp", tolerance=0)


def test_a_boundary_that_depends_on_data_splits_no_loop():
    def row_of(x, diagonal, row):
        return x.diagonal_scatter(diagonal, -1, 1, 0)[None, row % 17]

    check(row_of, whole(17, 33), whole(17), torch.tensor([3]), rung="cpp", tolerance=0)
