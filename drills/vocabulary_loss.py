"""The time and the peak memory of a vocabulary projection with its cross entropy, in both passes. Needs a GPU."""

import argparse
import importlib
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from solder.frontend.stages import with_own_code

Loss = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]]
_ROUNDS = 5
_PEERS = ("inductor", "liger")


def _loss_and_logits(x: Tensor, weight: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    logits = F.linear(x, weight)
    return F.cross_entropy(logits.float(), labels), logits


def _loss(x: Tensor, weight: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return _loss_and_logits(x, weight, labels)[:1]


def _liger(x: Tensor, weight: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    functions = importlib.import_module("liger_kernel.transformers.functional")
    return (functions.liger_fused_linear_cross_entropy(x, weight, labels),)


# What is returned, and the tokens, the model's width and the words.
_CASES: Sequence[tuple[Loss, int, int, int]] = (
    (_loss, 16384, 1024, 128256),
    (_loss, 16384, 2048, 32000),
    (_loss, 4096, 2048, 128256),
    (_loss_and_logits, 4096, 2048, 128256),
)


def _step(loss: Loss, inputs: Sequence[Tensor]) -> tuple[float, int, Sequence[Tensor]]:
    """Milliseconds, the most bytes beyond those held before, and the gradients."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    start.record()
    gradients = torch.autograd.grad(loss(*inputs)[0] / 3, inputs[:2])
    end.record()
    end.synchronize()
    return start.elapsed_time(end), torch.cuda.max_memory_allocated() - before, gradients


def _compare(loss: Loss, tokens: int, width: int, words: int, peers: Sequence[str]) -> None:
    floats = torch.randn(tokens, width, device="cuda"), torch.randn(words, width, device="cuda") * width**-0.5
    inputs = *(one.bfloat16().requires_grad_() for one in floats), torch.randint(words, (tokens,), device="cuda")
    *_, exact = _step(loss, [inputs[0].float(), inputs[1].float(), inputs[2]])
    compiled = partial(torch.compile, dynamic=False, fullgraph=True)
    contenders: dict[str, Loss] = {
        name: _liger if name == "liger" else compiled(with_own_code(loss), backend=name) for name in ("solder", *peers)
    }
    rounds = [{name: _step(one, inputs) for name, one in contenders.items()} for _ in range(1 + _ROUNDS)]
    print(f"{loss.__name__.strip('_')} of {tokens} × {width} × {words}")
    for name, (_, peak, gradients) in rounds[-1].items():
        milliseconds = statistics.median(one[name][0] for one in rounds[1:])
        errors = (f"{(got - right).norm() / right.norm():.2e}" for got, right in zip(gradients, exact, strict=True))
        print(f"  {name:8} {milliseconds:7.2f} ms {peak / 2**20:6.0f} MiB, errors {' and '.join(errors)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m drills.vocabulary_loss", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    peers = parser.parse_args().peers
    torch.set_float32_matmul_precision("high")
    for case in _CASES:
        _compare(*case, peers)
