"""`flex_attention`, against torch's own unfused form of it."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

import solder
from solder.frontend.torch_private import flex_attention_on_any_device
from solder.ir.node import find
from solder.ir.values import Sparse
from tests.solder.attention_checks import check_attention, explained, operands
from tests.solder.rungs import every_rung, needs_gpu

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture(autouse=True)
def gradients_on_a_cpu():
    with flex_attention_on_any_device():
        yield


def device_of(rung):
    return "cuda" if rung == "gpu" else "cpu"


def window(batch, head, query, key):
    return (query >= key) & (query - key < 50)


def soft_cap(score, batch, head, query, key):
    return 20 * torch.tanh(score / 20)


def relative(score, batch, head, query, key):
    return score + (query - key)


def is_all_fused(evaluator, sparse):
    templates = [kernel for kernel in evaluator.kernels if kernel.template]
    return not evaluator.fallbacks and [bool(find(Sparse, kernel.effects)) for kernel in templates] == [sparse] * 3


@every_rung
@pytest.mark.parametrize("block", [None, 32, 128, (32, 64), 24], ids=str)
def test_both_passes(block, rung):
    mask = block and create_block_mask(window, None, None, 150, 170, device_of(rung), block)

    def program(q, k, v):
        return flex_attention(q, k, v, soft_cap, mask)

    evaluator = check_attention(program, *operands(150, 170, batch=(1, 2)), rung=rung, gradients=True, slack=1.2)
    assert not evaluator or is_all_fused(evaluator, sparse=block not in (None, 24))


@every_rung
def test_grouped_heads_with_captured_tensors_and_rows_that_are_wholly_masked(rung):
    device = device_of(rung)
    slopes, documents = torch.rand(4, device=device) / 8, (torch.arange(96, device=device) // 40).repeat(2, 1)
    documents[1, 70:] = -1

    def same_document(batch, head, query, key):
        return (documents[batch, query] == documents[batch, key]) & (documents[batch, key] >= 0)

    mask = create_block_mask(same_document, 2, None, 96, 96, device, 32)

    def program(q, k, v):
        def alibi(score, batch, head, query, key):
            return score + slopes[head] * (key - query)

        q = q.transpose(1, 2).contiguous().transpose(1, 2)
        return flex_attention(q, k[:, :2], v[:, :2], alibi, mask, enable_gqa=True)

    evaluator = check_attention(program, *operands(96, 96), rung=rung, gradients=True, slack=1.2)
    assert not evaluator or is_all_fused(evaluator, sparse=True)


@every_rung
@pytest.mark.parametrize("fill", [torch.finfo(torch.float32).min, -1e9])
def test_a_row_whose_scores_are_all_hugely_negative_weighs_its_values_alike(fill, rung):
    def program(q, k, v):
        if torch.compiler.is_compiling():
            return flex_attention(q, k, v, lambda score, batch, head, i, j: torch.where(i > j, score, fill))
        # Eager's flex_attention loses the row's total beside its maximum.
        return torch.where(torch.ones(40, 40, device=q.device).tril(-1) > 0, q @ k.mT / 4, fill).softmax(-1) @ v

    inputs = operands(40, 40, head=16, dtype=torch.float32)
    evaluator = check_attention(program, *inputs, rung=rung, gradients=True, like_eager=True)
    assert not evaluator or is_all_fused(evaluator, sparse=False)


@every_rung
def test_a_score_may_be_divided_by_a_dynamic_size(rung):
    def program(q, k, v):
        length = q.shape[2]
        return flex_attention(q, k, v, lambda score, batch, head, i, j: score + (j - i) / length)

    then = [operands(50, 50)]
    evaluator = check_attention(
        program, *operands(40, 40), rung=rung, gradients=True, dynamic=None, then=then, slack=1.2
    )
    assert not evaluator or not evaluator.fallbacks


@every_rung
def test_a_neighbourhood_in_an_image_needs_no_int64(rung):
    def is_near(batch, head, query, key):
        rows, columns = query // 12 - key // 12, (query % 12).clamp(2, 9) - key % 12
        return (rows.abs() <= 2) & (columns.abs() <= 2)

    def program(q, k, v):
        return flex_attention(q, k, v, lambda score, batch, head, i, j: score + (j - i) // 5 % 3, mask)

    mask = create_block_mask(is_near, None, None, 144, 144, device_of(rung), 32)
    inputs = operands(144, 144, batch=(1, 2))
    check_attention(program, *inputs, rung=rung, gradients=True, slack=1.2)
    if rung == "sm_90":
        report = explained(lambda *x: flex_attention(*x, block_mask=mask), *inputs, gradients=True)
        assert "tl.int64" not in str(report) and "i64[" not in report.ir


@every_rung
def test_the_logsumexp_and_its_gradient(rung):
    def program(q, k, v):
        output, aux = flex_attention(q, k, v, return_aux=AuxRequest(lse=True))
        return output * aux.lse[..., None]

    check_attention(program, *operands(40, 72, dtype=torch.float32), rung=rung, gradients=True, slack=4)


@pytest.mark.parametrize("rung", ["evaluator", "interpreter", pytest.param("gpu", marks=needs_gpu)])
def test_a_captured_tensor_gets_its_gradient(rung):
    mask = create_block_mask(window, None, None, 128, 128, device_of(rung), 32)

    def program(q, k, v, table):
        return flex_attention(q, k, v, lambda score, b, h, m, n: score + table[h, m - n + 128], mask)

    table = torch.randn(4, 256, requires_grad=True)
    check_attention(program, *operands(128, 128, dtype=torch.float32), table, rung=rung, gradients=True, slack=4)


@every_rung
def test_decoding_splits_the_listed_blocks(rung):
    mask = create_block_mask(lambda b, h, m, n: (n < 100) | (n > 600), None, None, 1, 1100, device_of(rung))

    def program(q, k, v):
        return flex_attention(q, k[:, :2], v[:, :2], block_mask=mask, enable_gqa=True)

    evaluator = check_attention(program, *operands(1, 1100), rung=rung, slack=1.2)
    if evaluator:
        (kernel,) = (kernel for kernel in evaluator.kernels if kernel.template)
        assert kernel.tiling.splits > 1 and find(Sparse, kernel.effects) and kernel.axes[-1].size.static == 2


@pytest.mark.parametrize("rung", ["interpreter", pytest.param("gpu", marks=needs_gpu)])
def test_only_the_listed_blocks_are_read_and_a_bad_list_stays_in_bounds(rung):
    q, k, v = (x.to(device_of(rung)) for x in operands(32, 96, batch=(1, 1)))
    want = flex_attention(q, k[:, :, 64:], v[:, :, 64:])
    v[:, :, :64] = math.nan
    compiled = torch.compile(flex_attention, backend="solder", options={"target": "triton"})
    for last in (2, 10**6):
        counts, indices = torch.tensor([[[1]]]).to(q.device), torch.tensor([[[[last, 0, 0]]]]).to(q.device)
        mask = BlockMask.from_kv_blocks(counts.int(), indices.int(), BLOCK_SIZE=32, compute_q_blocks=False)
        torch.testing.assert_close(compiled(q, k, v, block_mask=mask), want, atol=0.02, rtol=0.02)


@every_rung
def test_dynamic_sizes(rung):
    def program(q, k, v):
        return flex_attention(q, k, v, soft_cap)

    then = [operands(33, 90, batch=(3, 2))]
    check_attention(program, *operands(50, 70), rung=rung, gradients=True, dynamic=True, then=then, slack=1.2)


@pytest.mark.parametrize(("batch", "queries"), [(0, 8), (2, 0)])
def test_no_queries(batch, queries):
    q, k, v = operands(queries, 8, batch=(batch, 2))
    assert torch.compile(flex_attention, backend="solder")(q, k, v).shape == q.shape


def test_explain_needs_no_gpu_and_shows_no_stored_scores():
    mask = create_block_mask(window, None, None, 4096, 4096, "meta")
    inputs = operands(4096, 4096, head=64, device="meta")
    report = explained(lambda q, k, v: flex_attention(q, k, v, block_mask=mask), *inputs, gradients=True)
    assert not report.fallbacks and sum(kernel.bytes_moved for kernel in report.kernels) < 8 * 4096 * 4096
    assert (
        len(
            solder.explain(
                lambda q, k, v: flex_attention(q, k, v, block_mask=mask), *(x.detach() for x in inputs)
            ).kernels
        )
        == 1
    )


@needs_gpu
def test_it_is_captured_in_a_cuda_graph():
    mask = create_block_mask(window, None, None, 256, 256, "cuda")
    q, k, v = operands(256, 256, device="cuda")
    compiled = torch.compile(flex_attention, backend="solder")
    compiled(q, k, v, block_mask=mask)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = compiled(q, k, v, block_mask=mask)
    v.normal_()
    graph.replay()
    torch.testing.assert_close(got, flex_attention(q, k, v, block_mask=mask), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(("score_mod", "optimistic"), [(None, True), (soft_cap, True), (relative, False)])
def test_training_first_tries_without_the_maximum(score_mod, optimistic):
    inputs = operands(2048, 2048, device="meta")
    report = explained(lambda *x: flex_attention(*x, score_mod), *inputs, gradients=True)
    assert ("fits = " in str(report)) == optimistic
