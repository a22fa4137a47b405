"""Modules, autograd, and the unusual tensors that come with them."""

import copy

import pytest
import torch
from torch import nn

from tests.solder.rungs import DEVICES, assert_same, check


@pytest.mark.parametrize("device", DEVICES)
def test_training_a_small_model_matches_eager(device):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)]
    eager = (
        nn.Sequential(*layers, nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)).double().to(device)
    )
    ours = copy.deepcopy(eager)
    x = torch.randn(4, 3, 10, 10, dtype=torch.float64, device=device)
    for model in (eager, torch.compile(ours, backend="solder", fullgraph=True)):
        model(x).sin().sum().backward()
    assert_same([p.grad for p in ours.parameters()], [p.grad for p in eager.parameters()], "gradients", 1e-7)
    assert_same(list(ours.buffers()), list(eager.buffers()), "running statistics")


def test_an_output_can_be_updated_in_place_under_autograd():
    x, weight = torch.randn(2, 3, 4, requires_grad=True), torch.randn(4, 5)
    torch.compile(lambda x: x @ weight, backend="solder")(x).mul_(2).sum().backward()
    assert_same(x.grad, (2 * weight.sum(1)).expand(2, 3, 4), "gradient")


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_normalisation_layers_in_eval_mode(context):
    norms = nn.BatchNorm2d(8), nn.InstanceNorm2d(8, track_running_stats=True), nn.GroupNorm(2, 8)
    model, x = nn.Sequential(nn.Conv2d(3, 8, 1), *norms, nn.Dropout()), torch.randn(2, 3, 4, 4)
    model(x)  # Moves the running statistics off their defaults.
    model.eval()
    with context():
        assert_same(torch.compile(model, backend="solder", fullgraph=True)(x), model(x), "output")


def gradients(fn, inputs, finish):
    results = []
    for function in (fn, torch.compile(fn, backend="solder", fullgraph=True)):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        results.append(torch.autograd.grad(finish(function, leaves), leaves))
    return results


@pytest.mark.parametrize("pack", [torch.clone, torch.Tensor.contiguous])
def test_backward_takes_saved_tensors_in_any_layout(pack):
    def program(weight, x):
        return (weight[:, ::2] * x).sin() @ weight[:, :4].t() * x[:, :1].expand(5, 5)

    def finish(function, leaves):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return function(*leaves).cos().sum()

    assert_same(*gradients(program, [torch.randn(5, 8), torch.randn(5, 4)], finish), "gradients")


@pytest.mark.parametrize("after", [torch.sgn, torch._neg_view])
def test_backward_takes_gradients_that_are_lazily_zero_or_negated(after):
    def finish(function, leaves):
        return (after(function(*leaves)) * torch.arange(50)).sum()

    assert_same(*gradients(lambda x: x.sin(), [torch.randn(50)], finish), "gradients")


def test_inputs_that_are_lazily_zero_or_negated():
    compiled, x = torch.compile(lambda x: x + 1, backend="solder"), torch.randn(3)
    for arg in (x, torch._neg_view(x), torch._efficientzerotensor(3)):
        assert_same(compiled(arg), arg + 1, "result")


def test_a_jagged_tensor():
    jagged = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=torch.jagged)
    got = torch.compile(lambda x: (x * 2).sin(), backend="solder")(jagged)
    assert_same(got.values(), (jagged * 2).sin().values(), "values")


def test_a_long_chain_of_views():
    def program(x):
        for _ in range(600):
            x = x.t()
        return x + 1

    check(program, torch.randn(3, 4), rung="cpp")
