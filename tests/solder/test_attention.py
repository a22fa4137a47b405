"""Attention that is written out, against eager and a float64 reference."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import solder
from solder.attention import choose, registry, template
from solder.attention.registry import REGISTRY
from solder.ir.node import find
from solder.ir.values import Sparse
from tests.solder import attention_programs as programs
from tests.solder.attention_checks import check_attention, explained, operands
from tests.solder.rungs import Evaluator, every_rung, needs_gpu

on_triton = pytest.mark.parametrize("rung", ["interpreter", pytest.param("gpu", marks=needs_gpu)])


def by_name(choices):
    return pytest.mark.parametrize("program", choices, ids=lambda program: program.__name__)


@pytest.fixture
def skipping(monkeypatch):
    """Blocks are skipped even in a small problem, and are small themselves."""
    monkeypatch.setattr(template, "_MIN_SCORES_TO_SKIP", 0)
    monkeypatch.setattr(REGISTRY, "_entries", dict(REGISTRY._entries))
    config = solder.AttentionConfig(32, 32, 4, 2, tma=True, optimistic=True)
    solder.attention_heuristic("tiled")(lambda problem, dtype: [config])


@pytest.fixture
def library_backward(monkeypatch):
    """The library gets the backward pass even of short rows."""
    monkeypatch.setattr(registry, "_MIN_WORK_FOR_LIBRARY_BACKWARD", 0)


def fused(evaluator):
    return [kernel for kernel in evaluator.kernels if kernel.template and kernel.template.name == "attention"]


@every_rung
@by_name(programs.PROGRAMS)
def test_the_forward_pass(program, rung):
    check_attention(program, *operands(70, 150), rung=rung, attention="template")


@every_rung
@by_name(programs.TRAINED)
def test_both_passes(program, rung):
    check_attention(program, *operands(70, 100, head=48), rung=rung, gradients=True, attention="template")


@by_name(programs.PROGRAMS)
def test_no_scores_are_stored_however_it_is_spelled(program):
    gradients = program in programs.TRAINED
    report = explained(program, *operands(4096, 4096, head=64, device="meta"), gradients=gradients)
    assert not any("bmm" in name for name in report.fallbacks)
    assert sum(kernel.bytes_moved for kernel in report.kernels) < 8 * 4096 * 4096


@every_rung
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_other_dtypes(dtype, rung):
    check_attention(programs.soft_cap, *operands(40, 72, dtype=dtype), rung=rung, gradients=True)


@every_rung
@by_name([programs.plain, programs.einsum])
def test_plain_attention_goes_to_the_library(program, rung, library_backward):
    evaluator = check_attention(program, *operands(128, 128, batch=(5, 10)), rung=rung, gradients=True)
    if evaluator:
        assert evaluator.fallbacks == ["solder.fused_attention_backward.default"]
    evaluator = check_attention(program, *operands(128, 128, head=48, batch=(5, 10)), rung=rung)
    if evaluator:
        assert evaluator.fallbacks == ["solder.fused_attention.default"]


@pytest.mark.parametrize(("keys", "head", "calls"), [(512, 64, 0), (2048, 64, 1), (1024, 80, 1)])
def test_the_library_gets_the_backward_pass_of_long_rows(keys, head, calls):
    report = explained(programs.plain, *operands(1024, keys, head, device="meta"), gradients=True)
    assert report.fallbacks == ["solder.fused_attention_backward.default"] * calls


@pytest.mark.parametrize(
    ("keys", "head", "dtype", "calls"),
    [
        (512, 64, torch.bfloat16, 1),
        (2048, 64, torch.bfloat16, 0),
        (2048, 64, torch.float16, 1),
        (2048, 128, torch.bfloat16, 1),
        (512, 32, torch.float16, 0),
    ],
)
def test_the_library_gets_the_forward_passes_at_which_it_is_faster(keys, head, dtype, calls):
    report = explained(programs.plain, *operands(1024, keys, head, dtype=dtype, device="meta"))
    assert report.fallbacks == ["solder.fused_attention.default"] * calls


def test_the_librarys_results_are_not_copied(library_backward):
    assert not explained(programs.plain, *operands(1024, 1024, 128, device="meta")).kernels
    report = explained(programs.plain, *operands(1024, 1024, device="meta"), gradients=True)
    assert not any("copy" in kernel.ops for kernel in report.kernels)


@every_rung
@by_name([programs.causal, programs.window, programs.grouped])
def test_masked_blocks_are_skipped(program, rung, skipping):
    evaluator = check_attention(program, *operands(100, 130, batch=(1, 4)), rung=rung, gradients=True)
    if evaluator:
        assert [bool(find(Sparse, kernel.effects)) for kernel in fused(evaluator)] == [True] * 3


@on_triton
def test_a_skipped_block_is_never_read(rung, skipping):
    q, k, v = (x.to("cuda" if rung == "gpu" else "cpu") for x in operands(128, 128, batch=(1, 4)))
    want = programs.causal(q, k, v)[:, :, :96]
    v[:, :, 96:] = math.nan
    got = torch.compile(programs.causal, backend="solder", options={"target": "triton"})(q, k, v)
    torch.testing.assert_close(got[:, :, :96], want, atol=0.03, rtol=0.03)


def added_by_the_product(q, k, v, mask):
    """As `nn.MultiheadAttention` does."""
    return torch.baddbmm(mask, q.flatten(0, 1), k.flatten(0, 1).mT, alpha=0.125).softmax(-1) @ v.flatten(0, 1)


def padding(lengths, keys):
    return (torch.arange(keys) < torch.tensor(lengths)[:, None])[:, None, None]


@every_rung
@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(torch.bfloat16).min, -1e9, -1e4])
@pytest.mark.parametrize("how", ["added", "filled", "baddbmm"])
def test_rows_that_are_wholly_masked_are_as_in_eager(how, fill, rung, skipping):
    keep = padding([0, 45], 100) & (torch.arange(70) != 3)[:, None]
    program, mask = partial(programs.filled, fill=fill), keep
    if how == "added":
        program, mask = programs.added, torch.where(keep, 0, fill).bfloat16()
    elif how == "baddbmm":
        program, mask = added_by_the_product, torch.where(keep, 0, fill).bfloat16().expand(2, 4, -1, -1).flatten(0, 1)
    check_attention(program, *operands(70, 100), mask, rung=rung, gradients=fill > -math.inf, like_eager=True)


@every_rung
@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(torch.bfloat16).min])
@pytest.mark.parametrize("how", ["masked again", "nan_to_num"])
@pytest.mark.parametrize("queries", [1, 70])
def test_weights_that_are_changed_after_the_softmax_take_two_passes(queries, how, fill, rung, skipping):
    def program(q, k, v, keep):
        weights = programs.scaled(q, k).masked_fill(~keep, fill).softmax(-1)
        return (weights.nan_to_num() if how == "nan_to_num" else weights.masked_fill(~keep, 0)) @ v

    evaluator = check_attention(program, *operands(queries, 100), padding([0, 45], 100), rung=rung)
    assert not evaluator or (len(fused(evaluator)) == 2 and not evaluator.fallbacks)


@every_rung
def test_a_second_mask_can_reveal_what_the_first_hides(rung, skipping):
    def program(q, k, v, bias):
        return (programs.scaled(q, k) + bias).masked_fill(programs.distances(q, k) < 0, -1e9).softmax(-1) @ v

    bias = torch.zeros(2, 4, 100, 100, dtype=torch.bfloat16)
    bias[0, 1, :40] = -1e30
    check_attention(program, *operands(100, 100), bias, rung=rung, like_eager=True)


@every_rung
@pytest.mark.parametrize("shape", [(4, 70, 100), (4, 70, 1)])
def test_a_bias_gets_its_gradient(shape, rung):
    def program(q, k, v, bias):
        return programs.added(q, k, v, bias * programs.distances(q, k).to(q.dtype) if shape[2] == 1 else bias)

    bias = (torch.randn(shape) / 16).bfloat16().requires_grad_()
    evaluator = check_attention(program, *operands(70, 100), bias, rung=rung, gradients=True)
    assert not evaluator or not evaluator.fallbacks


@every_rung
@pytest.mark.parametrize(("queries", "keys"), [(1, 1100), (3, 1024)])
@by_name([programs.plain, programs.grouped, programs.window])
def test_decoding_splits_the_keys(program, queries, keys, rung):
    evaluator = check_attention(program, *operands(queries, keys, batch=(1, 4)), rung=rung)
    if evaluator:
        (kernel,) = fused(evaluator)
        assert kernel.tiling.splits > 1
        assert kernel.axes[-1].size.static == queries * (2 if program is programs.grouped else 1)


@every_rung
@by_name([programs.soft_cap, programs.causal])
def test_dynamic_sizes(program, rung, skipping):
    then = [operands(33, 200, batch=(3, 2)), operands(64, 64, batch=(2, 3))]
    evaluator = check_attention(program, *operands(70, 100), rung=rung, gradients=True, dynamic=True, then=then)
    assert not evaluator or len(fused(evaluator)) == 3


@every_rung
def test_huge_scores_do_not_overflow(rung):
    q, k, v = operands(40, 72)
    check_attention(programs.causal, q * 2**20, k * 2**20, v, rung=rung, slack=math.inf)


@on_triton
@pytest.mark.parametrize("level", [-200, -84, -20, 60, 80, 200])
@by_name([programs.plain, programs.causal])
def test_a_row_is_right_whatever_the_level_of_its_scores(program, level, rung, skipping):
    """Without the maximum, the exponentials of one row would overflow or vanish."""
    q, k, v = operands(70, 100, head=16)
    q[..., 0], k[..., 0] = 0, 4
    q[:, :, 37, 0] = level
    check_attention(program, q, k, v, rung=rung, gradients=True)
    check_attention(program, q, k, v, rung=rung)


@on_triton
@pytest.mark.parametrize(("level", "size"), [(55, 1e20), (-20, 1e-34)])
def test_values_of_any_size_keep_their_digits(level, size, rung):
    q, k, v = (x.to("cuda" if rung == "gpu" else "cpu") for x in operands(64, 100, head=16))
    q[..., 0], k[..., 0] = level, 4
    got = torch.compile(programs.plain, backend="solder", options={"target": "triton"})(q, k, v * size)
    want = programs.plain(q.double(), k.double(), (v * size).double())
    assert (got - want).norm() < 0.01 * want.norm()


@on_triton
def test_a_row_that_attends_to_one_key_gives_its_value_exactly(rung):
    def program(q, k, v):
        return programs.filled(q, k, v, programs.distances(q, k) == 0, -math.inf)

    q, k, v = (x.to("cuda" if rung == "gpu" else "cpu") for x in operands(64, 64))
    assert torch.equal(torch.compile(program, backend="solder", options={"target": "triton"})(q, k, v), v)


def with_the_maximum(q, k, v):
    scores = programs.scaled(q, k).float()
    peak = scores.amax(-1, keepdim=True)
    weights = (scores - peak).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(v.dtype) @ v + peak


@on_triton
def test_a_maximum_that_the_program_uses_is_the_real_one(rung):
    check_attention(with_the_maximum, *operands(70, 100), rung=rung)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    ("program", "dtype", "optimistic"),
    [
        (programs.causal, torch.bfloat16, True),
        (programs.soft_cap, torch.bfloat16, True),
        (programs.alibi, torch.bfloat16, False),
        (lambda q, k, v: programs.added(q, k, v, k[:, :, None, :, 0].detach().clone()), torch.bfloat16, False),
        (programs.causal, torch.float16, False),
    ],
)
def test_only_scores_that_are_likely_to_fit_are_tried_without_their_maximum(program, dtype, optimistic, gradients):
    report = explained(program, *operands(2048, 2048, dtype=dtype, device="meta"), gradients=gradients)
    assert ("fits = " in str(report)) == optimistic


@every_rung
@pytest.mark.parametrize("forward", [True, False], ids=["forward", "backward"])
@by_name([programs.plain, programs.soft_cap, programs.grouped])
def test_both_passes_have_the_same_scores_if_only_one_is_fused(program, forward, rung, monkeypatch, tmp_path):
    monkeypatch.setenv("SOLDER_CACHE_DIR", str(tmp_path))
    find_both = choose.find_attention
    monkeypatch.setattr(choose, "find_attention", lambda p: (a for a in find_both(p) if a.has_softmax == forward))
    q, k, v = operands(70, 90)
    evaluator = check_attention(program, q * 16, k, v, rung=rung, gradients=True)
    assert not evaluator or len(fused(evaluator)) == (1 if forward else 2)
    if evaluator:  # As an ordinary reduction, a product of scores takes ten times as long.
        assert all(kernel.template or kernel.points < 2 * 4 * 70 * 90 * 32 for kernel in evaluator.kernels)


@every_rung
def test_a_bias_from_a_table_leaves_the_backward_pass_fused(rung):
    def program(q, k, v, table, places):
        return (programs.scaled(q, k) + table[places].permute(2, 0, 1)).softmax(-1) @ v

    table, places = torch.randn(13, 4, dtype=torch.bfloat16, requires_grad=True), torch.randint(13, (49, 49))
    evaluator = check_attention(program, *operands(49, 49), table, places, rung=rung, gradients=True)
    if evaluator:
        products = [dot for kernel in fused(evaluator) for dot in kernel.dots if {*dot.over} == {*kernel.reduced}]
        assert len(products) == 4  # The output, and three gradients.


@every_rung
@pytest.mark.parametrize("gradients", [False, True])
def test_a_bias_with_its_heads_innermost_is_repacked(gradients, rung):
    def program(q, k, v, bias, other):
        return (programs.scaled(q, k) + bias.permute(2, 0, 1) + other.permute(2, 1, 0)).softmax(-1) @ v

    biases = torch.randn(40, 56, 4).bfloat16().requires_grad_(gradients), torch.randn(56, 40, 4).bfloat16()
    evaluator = check_attention(program, *operands(40, 56), *biases, rung=rung, gradients=gradients)
    for kernel in fused(evaluator) if evaluator else ():
        tile = {kernel.axes[-1], *kernel.reduced}
        strides = [{one.address.coefficient(axis).static for axis in tile} for one in kernel.loads if one.free >= tile]
        assert strides == [{56, 1}, {56, 1}]


PARTLY_FUSED = {
    "shared values": (lambda q, k, v: programs.scaled(q, k).softmax(-1) @ v[0, 0], 40, (1, 2)),
    "merged rows": (lambda q, k, v: programs.scaled(q, k).reshape(1, 80, 48).softmax(-1) @ v[:, 0], 40, (1, 2)),
    "permuted": (lambda q, k, v: torch.einsum("bhqd,bhkd->bqhk", q / 8, k).softmax(-1) @ v[0, 0], 40, (2, 2)),
}


@every_rung
@pytest.mark.parametrize("name", PARTLY_FUSED)
def test_programs_of_which_a_pass_is_not_fused(name, rung):
    program, queries, batch = PARTLY_FUSED[name]
    q, k, v = operands(queries, 48, batch=batch)
    check_attention(program, q * 16, k, v, rung=rung, gradients=True)


@pytest.mark.parametrize(
    "weights",
    [lambda x: x.softmax(-2).half(), lambda x: x.half().softmax(-1)],
    ids=["along another dimension", "narrowed"],
)
def test_a_maximum_that_matters_stays_subtracted(weights):
    def program(q, k, v, level):
        scores = programs.scaled(q, k) + level
        return weights(scores - scores.amax(-1, keepdim=True)).to(v.dtype) @ v

    inputs = *operands(48, 48, dtype=torch.float32), torch.rand(48, 1) * 1e5
    check_attention(program, *inputs, rung="evaluator", like_eager=True)


@pytest.mark.parametrize(
    "masked",
    [
        lambda s: torch.where(torch.ones_like(s).tril() > 0, s, torch.full_like(s, -1e9)),
        lambda s: s + s.new_full(s.shape[-2:], -math.inf).triu(1),
        lambda s: s - s.detach().amax(3, keepdim=True),
    ],
    ids=["like", "new", "maximum"],
)
def test_the_shape_of_the_scores_may_be_used_in_training(masked):
    def program(q, k, v):
        return masked(programs.scaled(q, k)).softmax(-1) @ v

    evaluator = check_attention(program, *operands(48, 48), rung="evaluator", gradients=True)
    assert len(fused(evaluator)) == 3


@on_triton
def test_weights_may_be_divided_where_the_keys_do_not_fill_a_block(rung):
    def program(q, k, v, norms):
        return programs.scaled(q, k).softmax(-1) / norms @ v

    check_attention(program, *operands(40, 48), (torch.rand(48) + 0.5).bfloat16(), rung=rung)


def with_statistics(q, k, v):
    scores = programs.scaled(q, k)
    return scores.softmax(-1) @ v + scores.detach().amax(-1, keepdim=True) / 1024


@pytest.mark.parametrize(
    ("program", "keys", "choice"),
    [
        (programs.plain, 8, "auto"),
        (lambda q, k, v: programs.plain(q[:, :, :1], k, v), 90, "auto"),
        (with_statistics, 90, "auto"),
        (lambda q, k, v: (s := programs.scaled(q, k)).sub(s.amax(-1, keepdim=True)).softmax(-1) @ v, 90, "auto"),
        (lambda q, k, v: (s := programs.scaled(q, k)).div(s.amax(-1, keepdim=True)).softmax(-1) @ v, 90, "auto"),
        (lambda q, k, v: programs.plain(q, k, v[..., :1]), 90, "auto"),
        (programs.plain, 90, "aten"),
    ],
    ids=[
        "few keys",
        "one query",
        "statistics",
        "less the maximum",
        "over the maximum",
        "values of one element",
        "aten",
    ],
)
def test_training_is_as_written_if_its_forward_pass_cannot_be_fused(program, keys, choice):
    q, k, v = operands(64, keys)
    assert not fused(check_attention(program, q * 16, k, v, rung="evaluator", gradients=True, attention=choice))


@every_rung
@pytest.mark.parametrize("gradients", [False, True])
def test_a_gate_on_the_weights_costs_no_accuracy(gradients, rung):
    def program(q, k, v, gate):
        wide = torch.promote_types(q.dtype, torch.float32)
        return (programs.scaled(q.to(wide), k.to(wide)).softmax(-1) * gate).to(v.dtype) @ v

    q, k, v = operands(128, 96)
    check_attention(program, q * 8, k, v, torch.rand(2, 4, 128, 96) + 0.5, rung=rung, gradients=gradients)


def test_dropout_is_no_gate():
    def program(q, k, v):
        return F.dropout(programs.scaled(q, k).softmax(-1), 0.1) @ v

    assert "fits = " in str(explained(program, *operands(2048, 2048, device="meta"), gradients=True))


@on_triton
def test_a_faint_weight_of_a_huge_value_counts(rung):
    q, k, v = operands(64, 100, head=16)
    q[..., 0], k[..., 0] = 4, -50
    k[..., 5, 0], v[..., 5, :] = -96, v[..., 5, :] * 1e20
    check_attention(programs.plain, q, k, v, rung=rung)


def with_logsumexp(q, k, v):
    scores = programs.scaled(q, k).to(torch.promote_types(q.dtype, torch.float32))
    peak = scores.amax(-1, keepdim=True)
    terms = (scores - peak).exp()
    total = terms.sum(-1, keepdim=True)
    return lambda: (terms / total).to(v.dtype) @ v, peak + total.log()


def steered(q, k, v):
    first, logsumexp = with_logsumexp(q, k, v)
    return programs.plain(q * (logsumexp / 8).to(q.dtype), k, v) + first()


def crossed(q, k, v):
    def weights_and_logsumexp(scores):
        peak = scores.amax(-1, keepdim=True)
        total = (scores - peak).exp().sum(-1, keepdim=True)
        return (scores - peak).exp() / total, peak + total.log()

    (p1, l1), (p2, l2) = (weights_and_logsumexp(programs.scaled(*pair)) for pair in ((q, k), (k, q)))
    return (p1 @ (v * l2)).sum(-2) + (p2 @ (q * l1)).sum(-2)


def test_two_attentions_may_use_each_others_logsumexp():
    inputs = operands(48, 48, dtype=torch.float32)
    assert len(fused(check_attention(crossed, *inputs, rung="evaluator", like_eager=True))) == 1


def flipped(q, k, v):
    output, logsumexp = with_logsumexp(q, k, v)
    return output() * logsumexp.flip(-2)


@every_rung
@pytest.mark.parametrize(("program", "count"), [(steered, 2), (flipped, 1)])
def test_the_logsumexp_may_be_used_elsewhere(program, count, rung):
    evaluator = check_attention(program, *operands(70, 90), rung=rung)
    assert not evaluator or len(fused(evaluator)) == count


@every_rung
def test_under_a_checkpoint(rung):
    def program(q, k, v):
        return checkpoint(lambda *operands: programs.soft_cap(*operands).sin(), q, k, v, use_reentrant=False)

    evaluator = check_attention(program, *operands(40, 72), rung=rung, gradients=True)
    assert not evaluator or not evaluator.fallbacks


@every_rung
def test_the_librarys_results_reach_kernels_in_other_layouts(rung, library_backward):
    def program(packed, first, second):
        q, k, v = packed.permute(2, 0, 3, 1, 4)
        return programs.plain(q, k, v).transpose(1, 2).flatten(2) + first + second

    inputs = torch.randn(10, 64, 3, 10, 16).bfloat16(), *torch.zeros(2, 10, 64, 160).bfloat16()
    evaluator = check_attention(program, *inputs, rung=rung, gradients=True)
    assert not evaluator or len(evaluator.fallbacks) == 1


@every_rung
def test_a_bias_gets_its_gradient_where_blocks_are_skipped(rung, skipping):
    bias = torch.where(programs.distances(*operands(100, 100)[:2]) < 0, -math.inf, 0.5).bfloat16().requires_grad_()
    check_attention(programs.added, *operands(100, 100), bias, rung=rung, gradients=True)


@on_triton
@pytest.mark.parametrize(("batch", "dtype"), [(1, torch.float32), (1, torch.float16), (25, torch.float16)], ids=str)
def test_the_caller_may_overwrite_the_result(batch, dtype, rung):
    program, device = programs.plain, "cuda" if rung == "gpu" else "cpu"
    inputs = [x.requires_grad_() for x in operands(64, 24, batch=(batch, 4), dtype=dtype, device=device)]
    compiled = torch.compile(program, backend="solder", options={"target": "triton"})
    gradients = (torch.autograd.grad(one(*inputs).add_(1).sum(), inputs) for one in (compiled, program))
    torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)


def summed(q, k, v):
    return programs.plain(q, k, v).float().sum(-1)


def shared_keys(q, k, v):
    return programs.plain(q, k[:, :1], v[:, :1])


@every_rung
@pytest.mark.parametrize("queries", [70, 5])
@by_name([programs.plain, programs.causal, summed, shared_keys])
def test_keys_and_values_with_a_mean_do_not_spoil_the_gradients(program, queries, rung):
    q, k, v = operands(queries, 400 if queries < 64 else 100)
    check_attention(program, q, k + 3, v + 3, rung=rung, gradients=True)


@every_rung
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("upstream", ["random", "constant", "tiny", "sparse"])
def test_nor_do_they_spoil_the_librarys_gradients(upstream, dtype, rung, library_backward):
    def program(q, k, v):
        if upstream == "constant":
            return summed(q, k, v)
        output = programs.plain(q, k, v)
        return output[:, :, ::3, 5:9] if upstream == "sparse" else output * (2**-8 if upstream == "tiny" else 1)

    q, k, v = operands(128, 128, batch=(5, 10), dtype=dtype)
    evaluator = check_attention(program, q, k + 3, v + 3, rung=rung, gradients=True)
    assert not evaluator or "solder.fused_attention_backward.default" in evaluator.fallbacks


@every_rung
def test_keys_that_are_gathered_along_the_batch(rung):
    def program(q, k, v, beams):
        return programs.soft_cap(q, k[beams], v.index_select(0, beams))

    check_attention(program, *operands(1, 72), torch.tensor([1, 1]), rung=rung)


@every_rung
def test_a_few_queries_of_grouped_heads_skip_blocks(rung, skipping):
    def program(q, k, v):
        return programs.window(q, k[:, :2].repeat_interleave(4, 1), v[:, :2].repeat_interleave(4, 1))

    check_attention(program, *operands(3, 200, batch=(4, 8)), rung=rung)


def lifted(q, k, v):
    far = (programs.distances(q, k) < 0).to(q.dtype)
    return (programs.scaled(q, k) + far * -(2.0**15) + (far * 2.0**15)[:1]).softmax(-1) @ v


def hidden_twice(q, k, v):
    scores = programs.scaled(q, k) - 1e30 * (torch.arange(k.shape[-2], device=q.device) < 20)
    return scores.masked_fill(programs.distances(q, k) < 0, -1e9).softmax(-1).to(v.dtype) @ v


@on_triton
@by_name([lifted, hidden_twice])
def test_a_block_is_skipped_only_if_all_terms_together_mask_it(program, rung, skipping):
    check_attention(program, *operands(100, 100, dtype=torch.float32), rung=rung, like_eager=True)


def test_a_dynamic_head_is_not_compiled_in():
    evaluator = Evaluator(every_pass=False)
    compiled = torch.compile(programs.soft_cap, backend=evaluator, fullgraph=True)
    for head in (20, 33, 64):
        inputs = operands(24, 30, head=head, dtype=torch.float32)
        for x in inputs:
            torch._dynamo.mark_dynamic(x, 3)
        torch.testing.assert_close(compiled(*inputs), programs.soft_cap(*inputs), atol=1e-4, rtol=1e-4)
    assert len(fused(evaluator)) == len(evaluator.programs) == 1


@pytest.mark.parametrize(("queries", "keys"), [(0, 8), (8, 0), (8, 1), (1, 1)])
def test_the_smallest_sizes(queries, keys):
    check_attention(programs.plain, *operands(queries, keys), rung="evaluator", gradients=True, like_eager=True)


def regrouped_rows(q, k, v):
    return programs.scaled(q, k).softmax(-1).view(2, 4, 24, 96) @ v.repeat(1, 1, 2, 1)


def weights_too(q, k, v):
    weights = programs.scaled(q, k).softmax(-1)
    return (weights @ v).sum(-1) + weights.square().sum(-1)


def softmax_down(q, k, v):
    return programs.scaled(q, k).softmax(-2) @ v


def squared_weights(q, k, v):
    return programs.scaled(q, k).softmax(-1).square() @ v


def straight_through(q, k, v):
    weights = programs.scaled(q, k).softmax(-1)
    return (weights + (weights.sqrt() - weights).detach()) @ v


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient * -2)


def reversed_gradient(q, k, v):
    return Reversed.apply(programs.scaled(q, k).softmax(-1)) @ v


def shifted_scores(q, k, v):
    return programs.scaled(q, k).roll(3, -1).softmax(-1) @ v


def with_a_sink(q, k, v):
    return F.pad(programs.scaled(q, k), (0, 1)).softmax(-1)[..., :-1] @ v


@pytest.mark.parametrize("rung", ["evaluator", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("gradients", [False, True])
@by_name(
    [
        regrouped_rows,
        weights_too,
        softmax_down,
        squared_weights,
        straight_through,
        reversed_gradient,
        shifted_scores,
        with_a_sink,
    ]
)
def test_what_only_looks_like_attention_stays_right(program, gradients, rung):
    check_attention(program, *operands(48, 48, dtype=torch.float32), rung=rung, gradients=gradients, slack=8)


@on_triton
def test_dropout_has_one_mask_in_both_passes_and_stores_none(rung):
    def program(q, k, v):
        return F.dropout(programs.scaled(q, k).softmax(-1), 0.5) @ v

    device = "cuda" if rung == "gpu" else "cpu"
    q, k, _ = (x.to(device).requires_grad_() for x in operands(40, 32, dtype=torch.float32))
    v = torch.eye(32, device=device).repeat(2, 4, 1, 1).requires_grad_()
    dropped = torch.compile(program, backend="solder", options={"target": "triton"})(q, k, v)
    want = (programs.scaled(q, k).softmax(-1) * (dropped != 0) * 2) @ v
    assert 0.4 < (dropped == 0).float().mean() < 0.6
    upstream = torch.randn_like(want)
    results = ([output, *torch.autograd.grad(output, (q, k, v), upstream)] for output in (dropped, want))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    report = explained(program, *operands(4096, 4096, device="meta"), gradients=True)
    assert sum(kernel.bytes_moved for kernel in report.kernels) < 4 * 4096 * 4096


def test_a_cpu_keeps_the_librarys_matmuls():
    assert solder.explain(programs.plain, *operands(64, 64), arch="cpu").fallbacks == ["aten.bmm.default"] * 2


def test_the_option_overrides_the_choice():
    def fallbacks(program, choice):
        return explained(program, *operands(512, 512, device="meta"), attention=choice, matmul="aten").fallbacks

    assert fallbacks(programs.plain, "template") == []
    assert fallbacks(programs.plain, "aten") == ["solder.fused_attention.default"]
    assert fallbacks(programs.soft_cap, "aten") == ["aten.bmm.default"] * 2


@pytest.mark.parametrize(
    ("config", "message"),
    [(solder.AttentionConfig(48, 64, 4), "powers of two"), (solder.MatmulConfig(), "not an AttentionConfig")],
)
def test_a_bad_heuristic_is_named(config, message, monkeypatch):
    monkeypatch.setattr(REGISTRY, "_entries", dict(REGISTRY._entries))
    solder.attention_heuristic("tiled", op="forward")(lambda problem, dtype: [config])
    with pytest.raises(solder.CompileError, match=rf"attention_programs.py:\d+.*{message}"):
        explained(programs.soft_cap, *operands(64, 64, device="meta"))


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90"])
@pytest.mark.parametrize(("head", "dtype"), [(128, torch.bfloat16), (256, torch.bfloat16), (128, torch.float32)])
def test_large_heads_fit_shared_memory(head, dtype, arch):
    inputs = operands(4096, 4096, head=head, dtype=dtype, device="meta")
    for kernel in explained(programs.soft_cap, *inputs, gradients=True, arch=arch).kernels:
        assert kernel.compiled.metadata.shared <= kernel._target.shared_memory


def test_explain_shows_what_tuning_would_time():
    report = explained(programs.soft_cap, *operands(2048, 2048, device="meta"), tune=True)
    assert len({kernel.source for kernel in report.candidates}) > 1


@needs_gpu
@by_name([programs.plain, programs.causal])
def test_tuning_and_cuda_graphs(program, monkeypatch):
    monkeypatch.setattr(template, "_MIN_SCORES_TO_SKIP", 0)
    inputs = operands(512, 512, batch=(4, 8))
    check_attention(program, *inputs, rung="gpu", gradients=True, then=[inputs] * 3, tune=True, cudagraphs=True)


@pytest.mark.parametrize("with_bias", [False, True])
def test_two_programs_share_an_sm_whether_or_not_the_loop_loads_a_bias(with_bias):
    q, k, v = operands(2048, 2048, head=128, batch=(4, 16), device="meta")
    inputs = (programs.added, q, k, v, k[:, :, None, :, 0].contiguous()) if with_bias else (programs.soft_cap, q, k, v)
    kernel = explained(*inputs).kernels[-1]
    assert 2 * (kernel.compiled.metadata.shared + 1024) <= kernel._target.shared_memory + 1024
