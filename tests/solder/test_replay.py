"""CUDA graphs under `reduce-overhead`, which must change nothing but the time."""

import pytest
import torch
import torch.nn.functional as F

from solder.frontend.capture import trace
from solder.ir.program import Call, Program
from solder.options import Options
from solder.pipeline import lower_graph
from solder.runtime.capturable import can_be_captured, mutated_inputs
from solder.target import named_target
from tests.solder.rungs import CPU, assert_same, needs_gpu


def layers(x, weight):
    for _ in range(12):
        x = (x @ weight).softmax(0).softmax(1) * 20
    return x


def lowered(fn, *args):
    (graph,) = trace(fn, args, rewrite=lambda graph: None)
    return lower_graph(graph, named_target("sm_90", CPU), Options())[0]


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: seen.append(self) or replay(self))
    return seen


def compiled(fn, **settings):
    return torch.compile(fn, backend="solder", mode="reduce-overhead", fullgraph=True, **settings)


def on_gpu(*shape):
    return torch.randn(shape, device="cuda")


def test_only_calls_that_are_known_not_to_wait_or_act_on_the_host_are_captured():
    x = torch.randn(4, 4)
    assert can_be_captured(lowered(layers, x, x.t()))
    assert not can_be_captured(lowered(torch.linalg.inv, x))
    attention = torch.ops.aten._scaled_dot_product_efficient_attention.default
    for rate in (0.0, 0.1):
        assert can_be_captured(Program((), (Call(attention, (None, None, None, None, True, rate)),), ())) == (not rate)
    assert mutated_inputs(lowered(lambda a, b: (a + 1, b[0].add_(1)), x, x.clone())) == {1}


@needs_gpu
def test_results_outlive_later_calls_whether_inputs_move_or_change_in_place(replays):
    def program(x, weight, count):
        y = layers(x, weight)
        count.add_(1)
        return y, y[1:].t(), x[2], None

    run, weight, count, calls = compiled(program), on_gpu(32, 32), torch.zeros((), device="cuda"), []
    for turn in range(8):
        x = on_gpu(9, 32)[1:]
        weight = weight.clone() if turn == 5 else weight.mul_(0.9)
        calls.append((x, run(x, weight, count), program(x, weight, count.clone())))
    for x, got, want in calls:
        assert_same(got, want, "results")
        assert got[0].data_ptr() + 4 * 32 == got[1].data_ptr() and got[2].data_ptr() == x[2].data_ptr()
    assert count == 8 and len(replays) == 7 and len(set(replays)) == 2


@needs_gpu
def test_training_at_several_sizes(replays):
    def loss(x, weight):
        return layers(x, weight).square().sum()

    run, weight = compiled(loss, dynamic=True), on_gpu(16, 16).requires_grad_()
    for rows in [5, 9] * 4:
        x, y = on_gpu(rows, 16), on_gpu(rows, 16)
        got, want = (torch.autograd.grad(fn(x, weight) + fn(y, weight), weight) for fn in (run, loss))
        assert_same(got, want, "gradients", 1e-2)
    assert replays


@needs_gpu
def test_dropout_is_drawn_anew_on_each_replay_and_follows_the_seed(replays):
    run, x, weight = compiled(lambda *args: F.dropout(layers(*args))), on_gpu(32, 32), on_gpu(32, 32)
    masks = []
    for seed in (0, 0, 1, 0):
        torch.manual_seed(seed)
        masks.append(run(x, weight) == 0)
    assert len(replays) == 3 and [torch.equal(masks[0], mask) for mask in masks[1:]] == [True, False, True]


@needs_gpu
def test_no_graph_where_it_would_not_pay_or_the_caller_is_capturing_one(replays):
    short, long, x = compiled(lambda x: x + 1), compiled(layers), on_gpu(32, 32)
    for _ in range(3):
        short(x)
    long(x, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = long(x, x)
    assert not replays
    graph.replay()
    assert_same(result, layers(x, x), "the result")
