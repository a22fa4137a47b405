"""GPT-2 as `transformers` defines it, with random weights and no dropout, so that results can be checked."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure import Case

from .. import models
from ..contenders import Contenders, Function
from ..inputs import on_cpu

NAMES = ("gpt2_inference", "gpt2_training")
# Roundings add up over twelve layers, and again on the way back.
_TOLERANCES = {"gpt2_inference": {torch.bfloat16: 4e-2}, "gpt2_training": {torch.bfloat16: 1e-1}}


def gpt2_case(name: str, device: str, contenders: Contenders) -> Case:
    """On a GPU the 124M model on 8 x 512 tokens. Inference returns the logits, and training all the gradients."""
    import transformers  # Only `make peers` installs it.

    small = {"n_layer": 2, "n_embd": 128, "n_head": 2, "vocab_size": 1003} if on_cpu(device) else {}
    config = transformers.GPT2Config(
        resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False, eos_token_id=0, bos_token_id=0, **small
    )
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.GPT2LMHeadModel(config)
    training = name == "gpt2_training"
    model.to(torch.float32 if on_cpu(device) else torch.bfloat16).train(training).requires_grad_(training)
    model.loss_type = "ForCausalLM"
    weights = list(model.parameters())

    def forward(tokens: Tensor) -> Any:
        return model(input_ids=tokens, labels=tokens).loss if training else model(input_ids=tokens).logits

    def step(contender: Function, function: Function) -> Function:
        compiled = contender(function)
        return (lambda tokens: torch.autograd.grad(compiled(tokens), weights)) if training else compiled

    def flops(tokens: Tensor) -> int:
        attention = config.n_layer * tokens.shape[1] * config.n_embd
        return int((6 if training else 2) * tokens.numel() * (sum(weight.numel() for weight in weights) + attention))

    return replace(
        models.track_transformer_inference.case,
        name=name,
        function=forward,
        reference=step(lambda function: function, forward),
        inputs=lambda device: (
            torch.randint(config.vocab_size, (2, 64) if on_cpu(device) else (8, 512), device=device),
        ),
        flops=flops,
        bytes=lambda tokens: sum(weight.nbytes for weight in weights),
        contenders={label: partial(step, contender) for label, contender in contenders.items()},
        tolerance=_TOLERANCES[name],
    )
