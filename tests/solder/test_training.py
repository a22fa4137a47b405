"""Backward graphs, dropout, autocast and optimizer steps."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import solder
from tests.solder.rungs import DEVICES, Evaluator, assert_same, check_gradients, every_rung, needs_gpu


@every_rung
def test_gradients_of_pooling_and_resizing(rung):
    def program(x):
        most = F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, (2, 3), 1, dilation=2), F.adaptive_max_pool2d(x, (4, 9))
        means = F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, (6, 5), 1), F.adaptive_avg_pool2d(x, (5, 3))
        resized = F.interpolate(x, (5, 13), mode="bilinear"), F.interpolate(x, scale_factor=2)
        return *most, *means, *resized, F.pad(x, (2, 1, 0, 3), mode="replicate")

    check_gradients(program, torch.randn(1, 1, 6, 7), rung=rung)


@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_of_a_fill_value_counts_each_row_once(device):
    compiled = torch.compile(lambda x, rows, value: x.index_fill(0, rows, value), backend="solder", fullgraph=True)
    x, value = torch.randn(5, 4, device=device), torch.ones((), device=device, requires_grad=True)
    for rows in ([0, 1, 3], [2, 2, 2], [4, 1, 4]):
        filled = compiled(x, torch.tensor(rows, device=device), value)
        assert torch.autograd.grad(filled.sum(), value)[0] == 4 * len(set(rows))


@every_rung
def test_gradients_of_norms_embeddings_and_losses(rung):
    def program(table, weight, ids):
        x = F.embedding(ids, table, padding_idx=1)
        x = F.group_norm(F.layer_norm(x, (12,), weight, weight).mT, 3, weight) + F.rms_norm(x, (12,), weight).mT
        x = F.batch_norm(F.gelu(x), None, None, weight, weight, training=True)
        return F.cross_entropy(x, ids, weight.detach().abs(), ignore_index=2), F.smooth_l1_loss(x[0], x[1])

    check_gradients(program, torch.randn(7, 12), torch.randn(12), torch.randint(7, (4, 5)), rung=rung)


def saved_bytes(function, *args):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.nbytes) or tensor, lambda x: x):
        function(*args)
    return sum(saved)


def test_the_backward_pass_recomputes_elementwise_work():
    def program(x):
        return x.sin().cos().tanh().sum()

    x = torch.randn(1000, requires_grad=True)
    assert saved_bytes(torch.compile(program, backend="solder"), x) == x.nbytes == saved_bytes(program, x) / 3


@pytest.mark.parametrize("device", DEVICES)
def test_autocast(device):
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 5)).to(device)
    x, labels, results = torch.randn(8, 16, device=device), torch.arange(8, device=device) % 5, []

    def step():
        with torch.autocast(device, torch.bfloat16):
            return (logits := model(x)), F.cross_entropy(logits, labels)

    for function in (torch.compile(step, backend="solder", fullgraph=True), step):
        logits, loss = function()
        results.append([logits, loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_same(*results, "autocast", tolerance=2e-2)


OPTIMIZERS = {
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=torch.tensor(0.01)),
    "adam, lists": lambda parameters: torch.optim.Adam(parameters, foreach=True, amsgrad=True),
    "sgd, lists": lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.01, foreach=True),
}


@pytest.mark.parametrize("backend", ["evaluator", "cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_step_is_one_pass_over_each_parameter(name, backend):
    ours = nn.Linear(30, 20, device="cuda" if backend == "cuda" else "cpu")
    eagers, evaluator = copy.deepcopy(ours), Evaluator(every_pass=False)
    steps = [OPTIMIZERS[name](model.parameters()).step for model in (ours, eagers)]
    steps[0] = torch.compile(steps[0], backend=evaluator if backend == "evaluator" else "solder")
    for _ in range(3):
        for one, other in zip(ours.parameters(), eagers.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for step in steps:
            step()
    assert_same(list(ours.parameters()), list(eagers.parameters()), name, tolerance=1e-5)
    if backend == "evaluator":
        assert not evaluator.fallbacks
        assert sorted(kernel.points for kernel in evaluator.programs[-1].kernels if kernel.axes) == [20, 600]


def dropped(x):
    return F.dropout(x, 0.25), F.dropout(x, 0.25)


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_follows_the_seed_and_is_random(device):
    compiled, x = torch.compile(dropped, backend="solder"), torch.ones(1000, 1000, device=device)
    (first, second), (later, _) = compiled(x), compiled(x)
    torch.manual_seed(0)
    assert torch.equal(compiled(x)[0], first)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    masks = [one.ne(0).double() for one in (first, second, later, first.roll(1), first.roll(1, 0), first.T)]
    assert abs(masks[0].mean() - 0.75) < 0.002
    # Five standard errors.
    assert (torch.stack(masks).flatten(1).corrcoef().triu(1).abs() < 0.005).all()


def test_dropout_is_one_kernel_and_gives_the_same_bits_on_every_target_and_layout():
    x, results = torch.randn(30, 50), []
    explained = solder.explain(lambda x: F.dropout(x.softmax(1), 0.1) + x, x)
    assert (len(explained.kernels), explained.fallbacks) == (1, []) and explained.kernels[0].ptx
    for target, operand in (("cpp", x), ("triton", x), ("cpp", x.T.contiguous().T)):
        torch.manual_seed(1)
        results.append(torch.compile(dropped, backend="solder", options={"target": target})(operand))
    assert_same(results[1:], results[:1] * 2, "dropout", tolerance=0)


@pytest.mark.parametrize("p", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("recomputed", [False, True])
def test_the_backward_pass_drops_what_the_forward_pass_dropped(p, recomputed):
    def program(x):
        return checkpoint(F.dropout, x, p, use_reentrant=False) if recomputed else F.dropout(x, p)

    x = torch.ones(200, requires_grad=True)
    y = torch.compile(program, backend="solder")(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y) and abs(y.eq(0).float().mean() - p) < 0.15


def test_dropout_can_be_left_to_aten_for_eagers_bits():
    x, results = torch.randn(50), []
    for function in (dropped, torch.compile(dropped, backend="solder", options={"dropout": "aten"})):
        torch.manual_seed(1)
        results.append(function(x))
    assert_same(*results, "dropout")


def test_cross_entropy_stores_no_log_probabilities():
    backend = Evaluator(every_pass=False)
    compiled = torch.compile(lambda logits, targets: F.cross_entropy(logits.float(), targets), backend=backend)
    logits = torch.randn(64, 3000, dtype=torch.bfloat16, requires_grad=True)
    compiled(logits, torch.randint(3000, (64,))).backward()
    written = [buffer.bytes for kernel in backend.kernels for buffer in kernel.writes]
    assert [size for size in written if size >= logits.nbytes] == [logits.nbytes]
    assert not any(kernel.reduced for kernel in backend.programs[1].kernels)


def test_views_that_only_the_backward_pass_gets_are_made_without_the_dispatcher(tmp_path):
    def program(x, weight):
        first, second = (x @ weight).chunk(2)
        return first @ second.T

    inputs = [torch.randn(8, 8, requires_grad=True) for _ in range(2)]
    torch.compile(program, backend="solder", options={"debug": tmp_path})(*inputs)
    (returned,) = (line for line in (tmp_path / "graph0/module.py").read_text().splitlines() if "    return (" in line)
    assert returned.count("reinterpret(t0") == 2 and "tensors.view(t0" not in returned
