"""Mixtures of experts: the grouped matmul template, and the routing around it."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from solder.errors import CompileError, OutOfBounds
from solder.frontend import routing
from solder.ir.effects import UNIQUE, Scatter
from solder.matmul.registry import REGISTRY, Config
from tests.solder.rungs import (
    DEVICES,
    Evaluator,
    assert_same,
    check,
    compile_for_sm_90,
    duplicate,
    needs_gpu,
    scheduled,
)

triton_rungs = pytest.mark.parametrize(
    "rung", ["evaluator", "interpreter", "sm_90", pytest.param("gpu", marks=needs_gpu)]
)
TILES = [
    Config(16, 32, 16, 2, 3),
    Config(16, 64, 32, 4, 3, tma=True),
    Config(64, 64, 32, 4, 3, tma=True, persistent=True),
]
EXPERTS, CHOSEN, HIDDEN, INNER = 5, 2, 40, 24


@pytest.fixture(params=TILES, ids=["plain", "tma", "persistent"])
def tile(request, monkeypatch):
    monkeypatch.setitem(REGISTRY._entries, ("tiled", "cuda", "grouped_mm"), lambda *_: [request.param])


def normal(*shape):
    return (torch.randn(shape) / 2).bfloat16()


def ends(*sizes):
    return torch.tensor(sizes).cumsum(0).int()


def gated(product):
    gate, up = product.chunk(2, -1)
    return F.silu(gate) * up


def templates(evaluator):
    return [kernel for kernel in evaluator.kernels if kernel.template and kernel.inner]


def experts(x, scores, gate_up, down):
    """As transformers writes it."""
    weights, chosen = scores.float().softmax(-1).topk(CHOSEN)
    ids, order = chosen.reshape(-1).sort()
    counts = torch.histc(ids.int() if ids.is_cuda else ids.float(), EXPERTS, 0, EXPERTS - 1)
    offsets, is_elsewhere = counts.cumsum(0, dtype=torch.int32), (ids >= EXPERTS).unsqueeze(-1)
    rows = x[order // CHOSEN].masked_fill_(is_elsewhere, 0.0)
    rows = gated(F.grouped_mm(rows, gate_up.mT, offs=offsets).masked_fill(is_elsewhere, 0.0))
    rows = F.grouped_mm(rows, down.mT, offs=offsets).masked_fill(is_elsewhere, 0.0)
    rows = rows * weights.to(x.dtype).reshape(-1)[order].unsqueeze(-1)
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order), device=x.device)
    return rows[inverse].view(len(x), CHOSEN, -1).sum(1)


def block(tokens):
    layers = normal(EXPERTS, 2 * INNER, HIDDEN) / 2, normal(EXPERTS, HIDDEN, INNER) / 2
    return normal(tokens, HIDDEN), torch.randn(tokens, EXPERTS), *layers


@triton_rungs
@pytest.mark.parametrize("transposed", [False, True])
def test_groups_of_any_size(rung, tile, transposed):
    def product(x, weights, offsets):
        return F.grouped_mm(x, weights.mT if transposed else weights, offs=offsets)

    operands = normal(90, 40), normal(5, 72, 40) if transposed else normal(5, 40, 72)
    others = [(*operands, ends(*sizes)) for sizes in [(0, 0, 0, 0, 90), (90, 0, 0, 0, 0), (16, 32, 16, 16, 10)]]
    evaluator = check(product, *operands, ends(1, 0, 70, 17, 2), then=others, rung=rung, matmul="template")
    assert not evaluator or not evaluator.fallbacks


@triton_rungs
def test_a_left_operand_that_is_contiguous_along_its_rows(rung, tile):
    def product(x, weights, offsets):
        return F.grouped_mm(x.t(), weights, offs=offsets)

    # On a GPU, eager asserts that such groups are aligned.
    sizes = (8, 32) if rung == "gpu" else (9, 31)
    check(product, normal(16, 40), normal(2, 16, 24), ends(*sizes), rung=rung, matmul="template")


@pytest.mark.parametrize(("dynamic", "height"), [(False, 16), (True, 64)])
def test_only_rows_that_cannot_grow_get_the_shortest_tile(dynamic, height):
    x, scores, *layers = block(6)
    layers = [torch.nn.Parameter(layer, requires_grad=False) for layer in layers]
    evaluator = scheduled(lambda x, scores: experts(x, scores, *layers), x, scores, dynamic=dynamic)
    assert [kernel.tiling.blocks[0] for kernel in templates(evaluator)] == [height, height]


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_100"])
def test_other_cards_get_tiles_that_fit(arch):
    assert len(templates(scheduled(experts, *block(400), arch=arch, matmul="template"))) == 2
    assert not templates(scheduled(experts, *block(400), arch=arch))


@triton_rungs
def test_rows_after_the_last_group_get_their_epilogue(rung, tile):
    def masked(x, weights, offsets):
        is_left_out = torch.arange(len(x), device=x.device)[:, None] >= offsets[-1]
        return F.grouped_mm(x, weights, offs=offsets).masked_fill(is_left_out, 3.0)

    operands = normal(90, 16), normal(2, 16, 40)
    evaluator = check(masked, *operands, ends(3, 4), then=[(*operands, ends(0, 0))], rung=rung, matmul="template")
    assert not evaluator or "masked_fill" in templates(evaluator)[0].origins


@triton_rungs
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_block_gathers_and_activates_in_its_matmul(rung, tile, dynamic):
    def forward(x, scores, *layers):
        for layer in layers:
            torch._dynamo.mark_static(layer)
        return experts(x, scores, *layers)

    later = [block(21)] if dynamic else []
    evaluator = check(forward, *block(9), then=later, rung=rung, dynamic=dynamic, matmul="template")
    if evaluator and not dynamic:
        assert not evaluator.fallbacks
        up, _ = templates(evaluator)
        assert {"_unsafe_index", "silu"} <= set(up.origins) and len(up.stores) == 1
        assert sum(bool(kernel.checks) for kernel in evaluator.kernels) == 1 and len(evaluator.kernels) <= 8


@torch.library.custom_op("experts_test::clear", mutates_args=["x"])
def clear(x: torch.Tensor) -> None:
    x.zero_()


def test_rows_that_change_after_they_are_gathered_are_read_from_the_copy():
    def overwriting(x, weights, offsets, index):
        rows = x[index]
        clear(x)
        return F.grouped_mm(rows, weights, offs=offsets)

    operands = normal(8, 16), normal(2, 16, 16), ends(3, 3), torch.tensor([7, 0, 0, 2, 5, -1])
    check(overwriting, *operands, rung="evaluator", matmul="template")


@pytest.mark.parametrize("offsets", [(5, 3, 8), (-1, 3, 8), (2, 3, 9)])
def test_bad_offsets_are_an_error(offsets):
    compiled = torch.compile(F.grouped_mm, backend="solder", options={"target": "triton", "matmul": "template"})
    with pytest.raises(OutOfBounds, match="offsets must not fall"):
        compiled(normal(8, 16), normal(3, 16, 16), offs=torch.tensor(offsets, dtype=torch.int32))


def test_a_config_that_the_template_lacks_is_an_error(monkeypatch):
    split = Config(16, 32, 16, splits=2)
    monkeypatch.setitem(REGISTRY._entries, ("tiled", "cuda", "grouped_mm"), lambda *_: [split])
    with pytest.raises(Exception, match=f"{CompileError.__name__}.*has no splits"):
        scheduled(experts, *block(4))


def test_no_assertion_shares_a_kernel_with_the_tensor_cores():
    def looked_up(x, weight, table, index):
        return x @ weight + table.gather(0, index)

    operands = normal(64, 64), normal(64, 64), normal(8, 64), torch.randint(8, (64, 64))
    for kernel in scheduled(looked_up, *operands, matmul="template").kernels:
        assert not (kernel.template and "__assertfail" in compile_for_sm_90(kernel).asm["ptx"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("matmul", ["template", "aten"])
def test_a_block_trains(device, matmul):
    compiled = torch.compile(experts, backend="solder", options={"target": "triton", "matmul": matmul})
    inputs, upstream, results = block(12), normal(12, HIDDEN).to(device), []
    for function in (compiled, experts):
        leaves = [one.requires_grad_() for one in duplicate(inputs, device)]
        result = function(*leaves)
        results.append([result, *(one.bfloat16() for one in torch.autograd.grad(result, leaves, upstream))])
    assert_same(*results, "the result and its gradients")


def test_the_gradient_of_the_routing_needs_no_atomics():
    evaluator = Evaluator(every_pass=False)
    torch.compile(experts, backend=evaluator)(*(one.requires_grad_() for one in block(12))).sum().backward()
    scatters = [store for kernel in evaluator.kernels for store in kernel.stores if isinstance(store, Scatter)]
    assert {store.op for store in scatters} == {UNIQUE, "set"}  # `topk` has the one that sets.


def route(scores):
    ids, order = scores.topk(3).indices.flatten().sort(stable=True)
    return ids, order, torch.histc(ids.float(), scores.shape[1], 0, scores.shape[1] - 1)


@triton_rungs
@pytest.mark.parametrize("pairwise", [0, 2048])
def test_chosen_experts_are_sorted_and_counted_without_the_library(rung, pairwise, monkeypatch):
    monkeypatch.setattr(routing, "_MAX_PAIRWISE_LENGTH", pairwise)
    evaluator = check(route, torch.randn(50, 7), rung=rung)
    assert not evaluator or not evaluator.fallbacks


def inverted(order):
    return torch.empty_like(order).index_put_((order,), torch.arange(len(order)))


NEAR_MISSES = {
    "falling": lambda ids, order, x: ids.sort(descending=True, stable=True),
    "falling by position": lambda ids, order, x: ids.sort(0, True).values,
    "true for the last expert": lambda ids, order, x: (x * 2).masked_fill((ids >= 3)[:, None], 0.0),
    "a copy of an input": lambda ids, order, x: x.masked_fill((ids >= 4)[:, None], 0.0).add_(1),
    "wider bins": lambda ids, order, x: (torch.histc(ids.float(), 2, 0, 3), torch.histc(ids.float(), 3, 0, 2)),
    "fractions": lambda ids, order, x: torch.histc(x[:, 0].abs(), 4, 0, 3),
    "more rows": lambda ids, order, x: torch.ones(20, 3).index_put((order,), x, True),
    "a base": lambda ids, order, x: (x.index_put((order,), x, True), x[:6].index_put((order // 2,), x, True)),
    "uneven shares": lambda ids, order, x: x[:3].index_put((order // 5,), x, True),
    "twice divided": lambda ids, order, x: x[:2].index_put((order // 2 // 3,), x, True),
    "broadcast": lambda ids, order, x: x.index_put((order,), x[0], True),
    "columns": lambda ids, order, x: x.t().index_put((torch.tensor([[1]]), order), x[:, :1].t()),
    "transposed": lambda ids, order, x: x.t().contiguous().t().index_put((order,), x),
    "integers": lambda ids, order, x: ids[:4].int().index_put((order // 3,), ids.int(), True),
    "inverse of the inverse": lambda ids, order, x: (order, inverted(inverted(order)), x[inverted(order)]),
    "any order": lambda ids, order, x: x.index_put((x[:, 0].argsort(),), x, True),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("use", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_other_uses_of_a_sort_keep_their_results(use, dynamic):
    def function(scores, x):
        torch._dynamo.mark_static(scores, 1)
        ids = scores.topk(2).indices.flatten()
        order = ids.argsort(stable=True)
        return use(ids, order, x), order + 1

    check(function, torch.randn(6, 4), torch.randn(12, 3), rung="evaluator", dynamic=dynamic)


def test_a_heuristic_that_is_registered_before_the_compiler_is_imported_is_kept():
    script = """
import solder
mine = solder.matmul_heuristic("tiled", "cuda", "grouped_mm")(lambda *_: [])
import solder.pipeline
assert solder.matmul.registry.REGISTRY.lookup("tiled", "cuda", "grouped_mm") is mine
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_offsets_that_are_expanded_are_left_to_aten():
    def product(x, weights, end):
        return F.grouped_mm(x, weights, offs=end.expand(4))

    evaluator = check(product, normal(32, 16), normal(4, 16, 16), ends(32), rung="evaluator", matmul="template")
    assert evaluator.fallbacks == ["aten._grouped_mm.default"]
