"""What fusion, tiling and memory planning decide. Properties, not exact text."""

import pytest
import torch
import torch.nn.functional as F

import solder
from solder.ir.program import Allocate
from solder.ir.values import Indirect
from tests.solder.rungs import check, check_own, every_rung, scheduled


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def residual_norm(x, y, weight):
    total = x + y
    return total, F.layer_norm(total, x.shape[-1:], weight)


@pytest.mark.parametrize("arch", ["sm_90", "cpu"])
@pytest.mark.parametrize(
    ("fn", "shapes", "matrices_moved"),
    [
        (lambda x, y: (x * y).sigmoid().t().reshape(-1) + 1, [(2048, 1024)] * 2, 3),
        (lambda x: (x.exp(), x.exp().sin(), x.cos()), [(2048, 1024)], 4),
        (lambda x: (x * 2).softmax(-1).view(4, 512, 1024) + 1, [(2048, 1024)], 2),
        (lambda x: (x.sum(1), x.amax(1), x.var(1)), [(2048, 1024)], 1),
        (residual_norm, [(2048, 1024), (2048, 1024), (1024,)], 4),
        (lambda x, y: x.mul_(y).add_(1), [(2048, 1024)] * 2, 3),
        (lambda x: F.pad(x.view(64, 32, 1024).relu(), (1, 1)), [(2048, 1024)], 2),
    ],
)
def test_one_kernel_moves_each_tensor_once(fn, shapes, matrices_moved, arch):
    (kernel,) = solder.explain(fn, *(meta(*shape) for shape in shapes), arch=arch).kernels
    assert kernel.bytes_moved == pytest.approx(matrices_moved * 2048 * 1024 * 2, rel=0.01)


def assign_rows(cache, row):
    cache[:, 7] = row
    cache[:, -3:-1] = row[:, None] * 2


def add_to_rows(cache, row):
    cache[:, 100:110:4] += row[:, None]


@pytest.mark.parametrize("fn", [assign_rows, add_to_rows, lambda cache, row: cache[:, 7, 2:].mul_(row[:, 2:]).sum()])
def test_an_update_of_a_slice_writes_only_the_slice(fn):
    cache, row = torch.randn(8, 200, 16), torch.randn(8, 16)
    assert sum(kernel.bytes_moved for kernel in solder.explain(fn, cache, row).kernels) < cache.nbytes / 20
    check(fn, cache, row, rung="evaluator")


def test_an_expensive_result_is_stored_rather_than_recomputed_for_each_broadcast():
    explained = solder.explain(lambda x, w: x * w.sin().exp().tanh(), meta(8192, 4096), meta(4096))
    assert [kernel.ops for kernel in explained.kernels] == [("sin", "exp", "tanh"), ("mul",)]


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: (x.sum(0), x.sum(1)), "their loops do not line up"),
        (lambda x: x.copy_(x.t() * 2), "would be overwritten while other elements of it are still needed"),
        (lambda x: (y := x @ x, y + y.t()), "is read at other places than it is written"),
        (lambda x: (x @ x).sum(1), "a template takes only elementwise work that follows it"),
        (lambda x: (y := x.exp(), y + y.digamma()), "another step has to run between them"),
    ],
)
def test_a_refused_fusion_says_why(fn, reason):
    explained = solder.explain(fn, meta(96, 96), options={"matmul": "template"})
    assert len(scheduled(fn, torch.randn(96, 96).bfloat16(), matmul="template").kernels) == 2
    assert any(reason in refusal for refusal in explained.refusals)


def test_a_chain_that_reuses_every_result_stays_small():
    def chain(a, b):
        for _ in range(150):
            a, b = a + b, a * b
        return a, b

    kernels = scheduled(chain, torch.rand(64), torch.rand(64)).kernels
    assert len(kernels) == 1 and len(kernels[0].nodes) < 400


def test_a_reduction_with_few_results_is_split_and_one_with_many_is_not():
    assert len(solder.explain(lambda x: x.sum(1), meta(4, 1 << 20)).kernels) == 2
    assert len(solder.explain(lambda x: x.sum(1), meta(4096, 1 << 16)).kernels) == 1


def test_contiguous_dimensions_become_one_loop_without_division():
    source = solder.explain(lambda x: x.permute(2, 0, 1).relu(), meta(7, 9, 11)).kernels[0].source
    assert "//" not in source and "%" not in source


def test_disagreeing_layouts_are_tiled_in_two_dimensions():
    (kernel,) = scheduled(lambda x: x.t().contiguous(), torch.randn(256, 512)).kernels
    assert len(kernel.axes) == 2 and min(kernel.tiling.blocks) >= 32


def test_a_thread_takes_fewer_neighbours_in_pooling_than_in_resizing():
    def block(program):
        (kernel,) = scheduled(program, torch.randn(4, 16, 160, 160)).kernels
        return kernel.tiling.blocks[-1]

    assert block(lambda x: F.avg_pool2d(x, 2)) < block(lambda x: F.interpolate(x, (80, 80), mode="bilinear"))


def test_resizing_is_integer_arithmetic_only_where_that_is_exact():
    def computed_indices(width):
        (kernel,) = scheduled(lambda x: F.interpolate(x, size=width), torch.randn(2, 3, 50)).kernels
        return [node for node in kernel.nodes if isinstance(node, Indirect)]

    assert not computed_indices(100) and not computed_indices(40)
    assert computed_indices(70)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing_finds_its_pixels_in_32_bits(mode):
    kernels = solder.explain(lambda x: F.interpolate(x, (70, 33), mode=mode), meta(2, 3, 50, 50)).kernels
    assert kernels and not any("int64" in kernel.source for kernel in kernels)


@every_rung
def test_integers_that_come_from_floats_keep_64_bits_where_they_need_them(rung):
    def program(x):
        steps = torch.arange(-4, 4, device=x.device) * 1.5
        small, large = (steps * 2**20).long(), (steps * 2**30).long()
        beyond = large, small * 2**12, small + 2**40, small < 2**32, small + x, (steps + x).long(), small << 20
        return *beyond, small.clamp(min=5) - 7, torch.where(small < 0, small, -small).double(), small.to(torch.int8)

    check(program, torch.full((8,), 2**35), rung=rung, tolerance=0)


def test_no_way_of_growing_past_32_bits_goes_unseen():
    def program(x):
        steps, falling = torch.arange(8), torch.arange(0, -8, -1)
        near, tiny = (steps * 2.0**27).long(), steps * 1.4e-45
        for factor in [0.6] * 8 + [2.0**30] * 6:  # A subnormal does not shrink as it should.
            tiny = tiny * factor
        sums = 1 + near + near + near, -near - near - near
        picks = near.clamp(min=1) * 8, torch.where(x > 0, near, 1) * 8, (steps * 0.01).ceil().long() * 2**20 * 2**12
        return *sums, *picks, (falling * 2.0**30).long(), (steps * -(2.0**30)).long(), (tiny * 2).long()

    check(program, torch.ones(8), rung="evaluator", tolerance=0)


def test_grid_sample_stores_short_places_and_bounds_no_size():
    def program(image, grid):
        return F.grid_sample(image, grid, align_corners=False)

    *places, _ = scheduled(program, torch.randn(8, 32, 64, 64), torch.randn(8, 64, 64, 2)).kernels
    assert {buffer.dtype for kernel in places for buffer in kernel.writes} - {torch.float32} == {torch.int32}

    def of_any_height(row, grid, height):
        torch._check((rows := height.item()) >= 2)
        return program(row.new_ones(1, 2, rows, 5) * row, grid)

    check_own(of_any_height, torch.randn(5), torch.randn(1, 3, 3, 2), torch.tensor(4), rung="evaluator")


def test_indices_widen_only_for_large_tensors():
    assert "int64" not in solder.explain(torch.neg, meta(2**30)).kernels[0].source
    large = solder.explain(lambda x: x[:: 2**20].neg(), meta(2**32)).kernels[0]
    assert "int64" in large.source and ".entry" in large.ptx


def allocations(backend):
    return sum(isinstance(step, Allocate) for step in backend.programs[0].steps)


def layers(x, weight):
    for _ in range(6):
        x = (x @ weight).tanh()
    return x


def test_dead_buffers_are_reused_and_updated_in_place():
    inputs = torch.randn(32, 32), torch.randn(32, 32) / 8
    backend = scheduled(layers, *inputs, matmul="aten")
    assert allocations(backend) == 2
    assert all(kernel.reads == kernel.writes for kernel in backend.kernels)
    check(layers, *inputs, rung="cpp", matmul="aten")


def test_a_buffer_that_a_library_result_aliases_is_not_reused():
    def program(x):
        bits = x.sin().view(torch.int32)
        return bits, x.cumsum(0).cos()

    check(program, torch.randn(64), rung="evaluator")


def test_an_alias_of_an_input_is_read_before_the_input_is_updated():
    def program(x):
        bits = x.view(torch.int32).flip(0) + 1
        x.add_(1)
        return bits

    check(program, torch.randn(5000), rung="cpp")


def test_what_several_layers_each_compute_is_computed_once_unless_the_user_gets_it():
    def layers(x, y):
        return (x + 1) @ y, (x + 1) @ y.t(), torch.view_as_complex(x + 1), x + 1

    kernels = scheduled(layers, torch.randn(8, 2), torch.randn(2, 2), matmul="aten").kernels
    assert sum(len(kernel.stores) for kernel in kernels) == 3


@pytest.mark.parametrize(
    ("fn", "shape", "reads"),
    [
        (lambda x: x.softmax(1), (64, 131072), 3),
        (lambda x: x.logsumexp(1), (4096, 50257), 1),
        (lambda x: torch.var_mean(x, 0), (100003, 128), 1),
    ],
)
def test_a_split_row_is_read_once_for_its_maximum_or_mean_and_for_the_sum_that_needs_it(fn, shape, reads):
    x = torch.empty(shape, device="meta")
    large = [kernel for kernel in solder.explain(fn, x).kernels if kernel.bytes_moved >= x.nbytes]
    assert sum(kernel.bytes_moved for kernel in large) // x.nbytes == reads
    assert large[0].programs > 2 * min(shape)


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
def test_small_independent_kernels_share_a_launch_and_dependent_or_large_ones_do_not(arch):
    def program(a, b, c):
        return a.sum(1), b.amax(1), c + 1, a.flip(0).t() * 2

    inputs = torch.randn(8, 20), torch.randn(8, 20), torch.randn(160)
    assert len(scheduled(program, *inputs, arch=arch).launches) == (2 if arch == "cpu" else 1)
    check(program, *inputs, rung="cpp" if arch == "cpu" else "interpreter")
    large = [torch.empty(1 << 22, device="meta")] * 2
    assert len(solder.explain(lambda a, b: (a + 1, b * 2), large[0], large[1].clone(), arch=arch).kernels) == 2


def test_a_large_kernel_starts_where_the_last_one_ended():
    def directions(length):
        kernels = solder.explain(lambda x: x / (x / x.norm()).sum(), torch.empty(length, device="meta")).kernels
        return ["num_programs" in kernel.source for kernel in kernels if kernel.bytes_moved >= length]

    assert directions(1 << 24) == [False, True, False] and not any(directions(1 << 20))
