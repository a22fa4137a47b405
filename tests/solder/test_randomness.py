"""A backward pass that recomputes a random operation sees the forward pass's numbers."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import solder
from solder.frontend.randomness import DROPOUT_MASK
from solder.runtime import tensors
from tests.solder.rungs import DEVICES, Evaluator, assert_same, check_own, every_rung

# Each is linear in x, so at x = 1 the gradient of its sum is its result.
NOISES = {
    "dropout": lambda x: F.dropout(F.dropout(x.transpose(1, 2).contiguous(), 0.5), 0.5).transpose(1, 2),
    "others": lambda x: F.dropout1d(F.dropout(x * 1, 0.2, inplace=True), 0.2) * torch.rand(40, device=x.device),
}
RECOMPUTE_ALL = partial(create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.MUST_RECOMPUTE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("how", ["inside", "selective", "outside", 0.0, 0.3])
@pytest.mark.parametrize(("noise", "dropout"), [("dropout", "kernel"), ("dropout", "aten"), ("others", "kernel")])
def test_recomputed_noise_is_the_forward_noise(noise, dropout, how, device):
    block, compiled = NOISES[noise], partial(torch.compile, backend="solder", options={"dropout": dropout})
    x = torch.ones(3, 16, 40, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=how if isinstance(how, float) else 1.0):
        if how == "inside":
            y = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
        elif how == "selective":
            y = compiled(lambda x: checkpoint(block, x, use_reentrant=False, context_fn=RECOMPUTE_ALL))(x)
        elif how == "outside":
            y = checkpoint(compiled(block), x, use_reentrant=False)
        else:
            y = compiled(block)(x)
        y.sum().backward()
    assert abs(y.ne(0).float().mean() - (0.25 if noise == "dropout" else 0.64)) < 0.15
    assert_same(x.grad, y.detach(), "the gradient")


def test_a_checkpoint_saves_seeds_from_one_draw_and_no_mask():
    backend, saved = Evaluator(every_pass=False), []
    compiled = torch.compile(lambda x: checkpoint(NOISES["dropout"], x, use_reentrant=False), backend=backend)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        compiled(torch.ones(3, 16, 40, requires_grad=True)).sum().backward()
    assert [(tensor.dtype, tensor.numel()) for tensor in saved] == [(torch.int64, 1)] * 2
    calls = [getattr(step, "function", None) for program in backend.programs for step in program.steps]
    assert calls.count(tensors.seeds) == 1 and backend.fallbacks == []


def test_equal_calls_draw_different_numbers_in_training():
    def program(x):
        return x * (torch.randn_like(x) - torch.randn_like(x)), x * (F.dropout(x) - F.dropout(x))

    for result in torch.compile(program, backend="solder")(torch.ones(1000, requires_grad=True)):
        assert result.ne(0).float().mean() > 0.4


@every_rung
def test_the_mask_is_a_function_of_its_seed(rung):
    def program(seed, x):
        return DROPOUT_MASK(seed, x.shape, 0.3, [0, 1]), DROPOUT_MASK(seed, x.shape, 0.3, [1, 0])

    check_own(program, torch.tensor(-(2**62) - 5), torch.ones(7, 9), rung=rung, dynamic=True)


def test_explain_shows_dropout_in_aten():
    explained = solder.explain(F.dropout, torch.ones(8), options={"dropout": "aten"})
    assert explained.fallbacks == ["aten.native_dropout.default"]
