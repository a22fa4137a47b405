"""Rewrites that spare memory traffic: partial sums, private copies and slots for scatters, and narrow pool indices."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

import solder
from solder.lower import scatter
from tests.solder.rungs import Evaluator, check_gradients, check_own, every_rung, scheduled

BF16 = torch.bfloat16


def whole(*shape, dtype=torch.float32):
    """Small integers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def meta(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype, device="meta")


def backward_program(fn, *args):
    evaluator = Evaluator(every_pass=False)
    result = torch.compile(fn, backend=evaluator, fullgraph=True)(*(arg.requires_grad_() for arg in args))
    result.backward(torch.ones_like(result))
    return evaluator.programs[-1]


def rows_and_columns(x, y, weight):
    centred = x * weight - (x * y).sum(-1, keepdim=True)
    return centred, (x + 1).flatten(0, -2).sum(0), centred.flatten(0, -2).sum(0)


@every_rung
@pytest.mark.parametrize("shape", [(3200, 64), (3, 1101, 33), (1600, 600)], ids=str)
def test_row_and_column_sums_are_right(shape, rung):
    check_own(rows_and_columns, whole(*shape), whole(*shape), whole(shape[-1]), rung=rung, tolerance=0)


@every_rung
def test_partial_sums_take_any_number_of_rows(rung):
    def sums(x):
        x = x.view(-1, 40)
        return x.sum(0), x.sum(1)

    assert scheduled(sums, whole(3200, 40), dynamic=None).kernels[0].partial_sums
    first = whole(3200, 40)
    torch._dynamo.mark_dynamic(first, 0)
    check_own(sums, first, rung=rung, dynamic=None, tolerance=0, then=[[whole(n, 40)] for n in (1301, 2, 5000)])


@every_rung
def test_a_layer_norms_gradients_are_right(rung):
    inputs = torch.randn(3170, 48), torch.randn(48), torch.randn(48)
    check_gradients(lambda x, w, b: [F.layer_norm(x, w.shape, w, b) / 32], *inputs, rung=rung)


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
def test_a_norms_backward_pass_reads_its_inputs_once(norm):
    program = backward_program(lambda x, w: norm(x, w.shape, w), torch.randn(4096, 96), torch.randn(96))
    assert len([kernel for kernel in program.kernels if kernel.points == 4096 * 96]) == 1


def test_a_channels_first_batch_norms_backward_pass_sums_in_one_kernel():
    def norm(x, w, b):
        return F.batch_norm(x, None, None, w, b, training=True).relu()

    program = backward_program(norm, torch.randn(24, 3, 48, 48), torch.randn(3), torch.randn(3))
    assert [len(kernel.reductions) for kernel in program.kernels if kernel.points == 24 * 3 * 48 * 48] == [2, 0]


def test_a_column_sum_alone_has_no_partial_sums():
    assert "partial sum" not in solder.explain(lambda x: x.sum(0), meta(8192, 1024)).ir


FEW_ROWS = {
    "rows": (lambda x, i, v: x.index_add(0, i, v), lambda: (whole(2, 5), torch.randint(2, (3001,)), whole(3001, 5))),
    "buckets": (
        lambda x, i, v: x.index_put((i,), v.permute(1, 2, 0), accumulate=True),
        lambda: (whole(4, 3), torch.randint(-4, 4, (50, 60)), whole(3, 50, 60)),
    ),
    "histogram": (
        lambda x, i: x.scatter_add_(0, i, torch.ones_like(i)),
        lambda: (whole(7, dtype=torch.int64), torch.randint(7, (5000,))),
    ),
}


@every_rung
@pytest.mark.parametrize("name", FEW_ROWS)
def test_a_scatter_onto_few_rows_goes_through_copies(name, rung):
    fn, inputs = FEW_ROWS[name]
    assert any("_copies" in buffer.name for kernel in scheduled(fn, *inputs()).kernels for buffer in kernel.writes)
    check_own(fn, *inputs(), rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dim", [0, 1])
def test_a_scatter_onto_few_of_many_rows_sums_in_slots(dim, rung, monkeypatch):
    monkeypatch.setattr(scatter, "_MIN_SPARED", 1)
    places = torch.tensor([39, 0, 7, 7, 39, 7])
    table, terms = whole(40, 40, dtype=BF16), whole(6, 40, dtype=BF16).transpose(0, dim)
    sums = [one for k in scheduled(torch.index_add, table, dim, places, terms).kernels for one in k.writes]
    assert [one.size.static for one in sums if one.dtype == torch.float32] == [7 * 40] * 2
    check_own(torch.index_add, table, dim, places, terms, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("settings", [{}, {"padding_idx": 3}, {"scale_grad_by_freq": True}], ids=str)
def test_an_embeddings_gradient_is_right(settings, rung, monkeypatch):
    monkeypatch.setattr(scatter, "_MIN_SPARED", 1)
    tokens = torch.tensor([[3, 49, 3], [0, 8, 8]])
    check_gradients(lambda i, table: [F.embedding(i, table, **settings)], tokens, whole(50, 9, dtype=BF16), rung=rung)


@every_rung
@pytest.mark.parametrize("settings", [(3, 2, 1), (2,), ((2, 3), (1, 2), 1, 2, True)], ids=str)
def test_a_max_pools_gradient_is_right(settings, rung):
    check_gradients(lambda x: [F.max_pool2d(x, *settings)], torch.randn(2, 3, 9, 14), rung=rung)


@pytest.mark.parametrize(("width", "saved"), [(64, torch.int16), (20_000, torch.int64)])
def test_a_max_pool_saves_narrow_indices_where_they_fit(width, saved):
    program = backward_program(lambda x: F.max_pool2d(x, 3, 2, 1), torch.randn(1, 2, 8, width))
    assert {one.dtype for kernel in program.kernels for one in kernel.reads} == {torch.float32, saved}


@pytest.mark.parametrize(
    ("finish", "is_exact"),
    [(lambda q: (1 - q).to(BF16), False), (lambda q: 1 - q, True), (lambda q: (1 - q).sqrt().to(BF16), True)],
)
def test_a_reciprocal_is_approximate_only_where_rounding_hides_it(finish, is_exact):
    report = solder.explain(lambda x: finish(x.float().reciprocal()), meta(64))
    assert ("div_rn" in report.kernels[0].source) == is_exact


@every_rung
def test_division_by_a_shared_number_is_exact(rung):
    special = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1.0, -3.0])
    x = torch.cat([torch.randn(500) * 10 ** torch.randint(-6, 7, (500,)).float(), special])
    divisors = torch.cat([torch.randn(60), special, torch.tensor([1e-25, -1e25, 1 - 2**-24])])[:, None]
    check_own(lambda x, d: (x / d, (x / d).signbit() & ~(x / d).isnan()), x, divisors, rung=rung, tolerance=0)
    extreme = torch.tensor([[1e-42], [3e38]])
    check_own(torch.div, extreme * torch.rand(2, 40), extreme, rung=rung, tolerance=0)
    check_own(torch.div, torch.tensor([[2.0**65, 3e19]]), torch.tensor([[2.0**-61]]), rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "settings",
    [{"size": (23, 5)}, {"scale_factor": 2.6}, {"scale_factor": (8, 1.5), "align_corners": True}],
    ids=str,
)
def test_bilinear_enlarging_is_right(settings, layout, rung):
    def resize(x):
        result = F.interpolate(x, mode="bilinear", **settings)
        return [result, result.as_strided((result.numel(),), (1,))]

    check_gradients(resize, torch.randn(2, 3, 4, 7).contiguous(memory_format=layout), rung=rung)


@pytest.mark.parametrize(("factor", "kernels"), [(1.5, 1), (8, 2)])
def test_bilinear_enlarging_stores_its_first_step_where_that_pays(factor, kernels):
    report = solder.explain(lambda x: F.interpolate(x, scale_factor=factor, mode="bilinear"), meta(8, 32, 64, 64))
    assert len(report.kernels) == kernels


@pytest.mark.parametrize(("rows", "streamed"), [(512, 0), (8192, 1), (32768, 0)])
def test_last_reads_are_streamed_if_the_result_fits_l2(rows, streamed):
    report = solder.explain(lambda x, y: ((x + y).cumprod(1), y.sort()), meta(rows, 1024), meta(rows, 1024))
    assert report.kernels[0].source.count("evict_first") == streamed


@every_rung
def test_partial_sums_may_take_the_memory_of_a_tensor_of_another_shape(rung):
    def program(x, other):
        doubled = (other * 2).view(256, 128).roll(1, 0).cumsum(1)
        x = x + doubled.t().amax(1)[:32] + doubled.sum(1)[:32]
        return x.sum(0), x * x.sum(1, keepdim=True)

    inputs = whole(3200, 32), whole(256 * 128)
    (sums,) = (one for kernel in scheduled(program, *inputs).kernels for one in kernel.partial_sums)
    assert sums.view.buffer.shape[0].static == 256
    check_own(program, *inputs, rung=rung)


@every_rung
def test_equal_numbers_have_the_quotient_one(rung):
    x = torch.randn(4000)
    check_own(lambda x, y: (x / y - 1).bfloat16(), x, x.clone(), rung=rung, tolerance=0)


@every_rung
def test_enlarging_sees_the_shapes_of_its_own_moment(rung):
    def program(x):
        source = x + 1
        result = F.interpolate(source, size=(16, 20), mode="bilinear")
        return source.transpose_(2, 3) * 2, result.transpose_(2, 3) * 2

    check_own(program, torch.randn(2, 3, 6, 4), rung=rung)


@every_rung
def test_enlarging_by_a_factor_that_leaves_the_width_alone(rung):
    check_own(lambda x: F.interpolate(x, scale_factor=(2, 1.1), mode="bilinear"), torch.randn(2, 3, 4, 6), rung=rung)


def test_a_result_of_dynamic_size_gets_no_copies():
    fn, inputs = FEW_ROWS["rows"]
    assert not any("_copies" in one.name for k in scheduled(fn, *inputs(), dynamic=True).kernels for one in k.writes)


@every_rung
def test_one_token_gets_a_slot(rung, monkeypatch):
    monkeypatch.setattr(scatter, "_MIN_SPARED", 1)
    check_gradients(lambda i, table: [F.embedding(i, table)], torch.tensor([7]), whole(50, 9, dtype=BF16), rung=rung)


def test_an_embeddings_gradient_has_no_table_in_fp32(monkeypatch):
    monkeypatch.setattr(scatter, "_MIN_SPARED", 1)
    program = backward_program(partial(F.embedding, torch.tensor([7, 8])), whole(50, 9, dtype=BF16))
    assert {one.size.static for k in program.kernels for one in k.writes if one.dtype == torch.float32} == {3 * 9}


def scaled_then_pooled(x, scale):
    return F.max_pool2d(x * scale[:, None, None], 3, 2, 1)


@every_rung
def test_a_channels_scale_meets_no_padding(rung):
    scale = torch.tensor([2, -1, float("inf"), float("nan")])
    check_own(scaled_then_pooled, whole(3, 4, 11, 12), scale, rung=rung, tolerance=0)


def test_a_channels_scale_is_loaded_once_for_all_taps():
    (kernel,) = scheduled(scaled_then_pooled, whole(3, 4, 11, 12), whole(4)).kernels
    assert sum(load.view.buffer.size.static == 4 for load in kernel.loads) == 1


def padding_mask(lengths):
    return lengths.bool()[:, None, None, :] & (torch.arange(300, device=lengths.device) < 290)[:, None]


@every_rung
def test_a_mask_for_each_query_is_right(rung):
    check_own(padding_mask, whole(5, 384, dtype=torch.int64), rung=rung)


def test_the_queries_of_a_mask_share_its_loads():
    (kernel,) = scheduled(padding_mask, whole(5, 384, dtype=torch.int64)).kernels
    assert [kernel.blocks[axis] > 1 for axis in kernel.axes] == [False, True, True]


def norm_for_a_token_mixer(x, weight):
    return [F.layer_norm(x, weight.shape, weight).mT.contiguous()]


def sums_and_transposed_rows(x, y, weight):
    centred, *sums = rows_and_columns(x, y, weight)
    return centred.mT.contiguous(), *sums


@every_rung
def test_rows_that_are_stored_as_columns_are_right(rung):
    check_gradients(norm_for_a_token_mixer, torch.randn(3, 50, 300), torch.randn(300), rung=rung)
    check_own(sums_and_transposed_rows, whole(3, 1101, 300), whole(3, 1101, 300), whole(300), rung=rung, tolerance=0)


def test_rows_that_are_stored_as_columns_fill_their_sectors():
    (kernel,) = scheduled(norm_for_a_token_mixer, whole(3, 50, 512, dtype=BF16), whole(512, dtype=BF16)).kernels
    assert kernel.tiling.blocks == (16, 512)
