"""The problems to time: models' linear layers, and odd shapes. No layer of a held-out model is fitted."""

import random
from typing import NamedTuple

from drills.cost_model.problem import Problem

from . import spellings

_DECODING = (1, 4, 8, 16, 32, 64, 128)
_PREFILL = (197, 256, 512, 1000, 1024, 2048, 3152, 4096, 8192)
_TRAINING = (1024, 2048, 4096, 6304, 8192, 16384)
_MAX_PRODUCTS = 2**37  # About half a millisecond. The time of larger ones is in proportion.
_EACH_PHASE, _ODD = 6, 30


class _Model(NamedTuple):
    hidden: int
    qkv: int
    mlp: int
    classes: int
    is_gated: bool


_FITTED_MODELS = {
    "GPT-2": _Model(768, 2304, 3072, 50257, False),
    "BERT large": _Model(1024, 3072, 4096, 30522, False),
    "SmolLM2 135M": _Model(576, 960, 1536, 49152, True),
    "Llama 3.2 1B": _Model(2048, 3072, 8192, 128256, True),
    "Qwen2.5 7B": _Model(3584, 4608, 18944, 152064, True),
}
_HELD_OUT_MODELS = {
    "ViT small": _Model(384, 1152, 1536, 1000, False),
    "Whisper large": _Model(1280, 3840, 5120, 51866, False),
    "Qwen2.5 0.5B": _Model(896, 1152, 4864, 151936, True),
    "Llama 3 8B": _Model(4096, 6144, 14336, 128256, True),
}


def _forward(model: _Model, tokens: int, is_training: bool = False) -> list[Problem]:
    activation = spellings.gelu_saved if is_training else spellings.gelu
    return [
        Problem(spellings.linear if model.is_gated else spellings.bias, tokens, model.qkv, model.hidden),
        Problem(spellings.residual, tokens, model.hidden, model.hidden),
        Problem(spellings.gated if model.is_gated else activation, tokens, model.mlp, model.hidden),
        Problem(spellings.residual, tokens, model.hidden, model.mlp),
        Problem(spellings.linear, tokens, model.classes, model.hidden),
    ]


def _backward(model: _Model, tokens: int) -> list[Problem]:
    into_activation = spellings.input_gradient if model.is_gated else spellings.gelu_gradient
    return [
        Problem(spellings.input_gradient, tokens, model.hidden, model.qkv),
        Problem(spellings.input_gradient, tokens, model.hidden, model.mlp),
        Problem(into_activation, tokens, model.mlp, model.hidden),
        Problem(spellings.weight_gradient, model.hidden, model.hidden, tokens),
        Problem(spellings.weight_gradient, model.hidden, model.mlp, tokens),
        Problem(spellings.autocast_gradient, model.qkv, model.hidden, tokens),
    ]


def _layers(name: str, model: _Model) -> list[Problem]:
    decoding = [one for tokens in _DECODING for one in _forward(model, tokens)]
    prefill = [one for tokens in _PREFILL for one in _forward(model, tokens, is_training=tokens in _TRAINING)]
    backward = [one for tokens in _TRAINING for one in _backward(model, tokens)]
    found = []
    for phase in (decoding, prefill, backward):
        short = [one for one in phase if one.m * one.n * one.k <= _MAX_PRODUCTS]
        found += random.Random(name).sample(short, _EACH_PHASE)
    return found


def _odd(generator: random.Random) -> Problem:
    wide = [spellings.bias, spellings.gelu, spellings.residual, spellings.input_gradient, spellings.weight_gradient]
    spelling = generator.choice([*wide, spellings.heads, spellings.fp32_linear, spellings.fp32_product])
    unit = generator.choice([1, 8, 8, 64])
    most = 12.5 if spelling in wide else 10
    return Problem(spelling, *(round(2 ** generator.uniform(6, most) / unit) * unit for _ in "mnk"))


def _problems(models: dict[str, _Model], seed: int) -> list[Problem]:
    generator = random.Random(seed)
    layers = [one for name, model in models.items() for one in _layers(name, model)]
    return [*layers, *(_odd(generator) for _ in range(_ODD))]


HELD_OUT = _problems(_HELD_OUT_MODELS, seed=1)
PROBLEMS = [*_problems(_FITTED_MODELS, seed=0), *HELD_OUT]
random.Random(0).shuffle(PROBLEMS)  # A run that is cut short has some of every kind.
