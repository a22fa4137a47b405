"""The models, with random weights. Each has a published model's widths, but fewer layers and at most 52,000 tokens.

A model belongs to one part. Heuristics are fitted to `tune`, and `score` is only ever reported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Function = Callable[..., Any]
_VOCABULARY = 32_000


@dataclass(frozen=True)
class Step:
    target: Function
    """What a user would pass to `torch.compile`."""
    call: Callable[[Function], Tensor]
    """Runs the target, or its compiled form, and returns the loss or the prediction."""
    module: nn.Module
    trains: bool = False

    def forward(self, target: Function) -> Tensor:
        with torch.set_grad_enabled(self.trains):
            return self.call(target)

    def run(self, target: Function) -> Tensor:
        if not self.trains:
            return self.forward(target)
        self.module.zero_grad()
        loss = self.forward(target)
        loss.backward()
        return loss.detach()


def _on_gpu() -> bool:
    return torch.get_default_device().type != "cpu"


def _tokens(batch: int, length: int) -> Tensor:
    return torch.randint(10, 30_000, (batch, length) if _on_gpu() else (1, length // 4))


def _transformer(name: str, **settings: Any) -> nn.Module:
    import transformers

    kind = getattr(transformers, name)
    model: nn.Module = kind(kind.config_class(**settings))
    return model


def _decoder(name: str, width: int, inner: int, heads: int, key_heads: int, layers: int = 4, **more: Any) -> nn.Module:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    sizes |= {"num_key_value_heads": key_heads, "num_hidden_layers": layers, "vocab_size": _VOCABULARY}
    return _transformer(f"{name}ForCausalLM", **sizes, pad_token_id=0, bos_token_id=1, eos_token_id=2, **more)


def _timm(name: str) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(name)
    return model


def _torchvision(name: str, **settings: Any) -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.get_model(name, **settings)
    return model


def _prefill(model: nn.Module) -> Step:
    tokens = _tokens(4, 1024)
    return Step(model, lambda run: run(input_ids=tokens, use_cache=False).logits, model)


def _decode(model: Any) -> Step:
    from transformers import StaticCache

    tokens = _tokens(16, 512)
    cache = StaticCache(config=model.config, max_cache_len=2 * tokens.shape[1])
    with torch.no_grad():
        model(input_ids=tokens, past_key_values=cache, logits_to_keep=1)
    last = tokens[:, :1].clone()
    return Step(model, lambda run: run(input_ids=last, past_key_values=cache).logits, model)


def _train_text(model: nn.Module, batch: int = 4, length: int = 1024) -> Step:
    tokens = _tokens(batch, length)
    return Step(model, lambda run: run(input_ids=tokens, labels=tokens, use_cache=False).loss, model, trains=True)


def _encode_text(model: nn.Module) -> Step:
    tokens = _tokens(16, 512)
    lengths = torch.randint(tokens.shape[1] // 2, tokens.shape[1], (len(tokens), 1))
    mask = (torch.arange(tokens.shape[1]) < lengths).long()
    return Step(model, lambda run: run(input_ids=tokens, attention_mask=mask).last_hidden_state, model)


def _images(model: nn.Module, batch: int, size: int) -> Tensor:
    return torch.randn(batch if _on_gpu() else max(1, batch // 16), 3, size, size).to(next(model.parameters()).dtype)


def _classify(model: nn.Module) -> Step:
    images = _images(model, 64, 224)
    return Step(model, lambda run: run(images), model)


def _segment(model: nn.Module, field: str) -> Step:
    images = _images(model, 8, 512)
    return Step(model, lambda run: run(images)[field], model)


def _train_images(model: nn.Module) -> Step:
    # With half of each ReLU's inputs below 0, a random ResNet's gradients in bfloat16 are only rounding errors.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.constant_(norm.bias, 2)
    images = _images(model, 32, 224)
    labels = torch.randint(1000, (len(images),))
    return Step(model, lambda run: functional.cross_entropy(run(images).float(), labels), model, trains=True)


def _encode_sound(model: nn.Module) -> Step:
    waves = torch.randn((8, 160_000) if _on_gpu() else (1, 48_000)).to(next(model.parameters()).dtype)
    return Step(model, lambda run: run(waves).last_hidden_state, model)


def _transcribe(model: nn.Module) -> Step:
    tokens = _tokens(8, 128)
    sound = torch.randn(len(tokens), 80, 3000).to(next(model.parameters()).dtype)
    return Step(model, lambda run: run(input_features=sound, decoder_input_ids=tokens, use_cache=False).logits, model)


def _optimize(model: nn.Module, name: str, **settings: Any) -> Step:
    weights = list(model.float().parameters())
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    if name != "SGD":  # The others count their steps, and would wait for the device to read the count.
        settings["capturable"] = _on_gpu()
    optimizer = getattr(torch.optim, name)(weights, lr=1e-2, foreach=True, **settings)
    optimizer.step()

    def call(step: Function) -> Tensor:
        step()
        return weights[0].detach()

    return Step(lambda: optimizer.step(), call, model)


_train_short = partial(_train_text, batch=8, length=512)
_TASKS: dict[str, Callable[[Any], Step]] = {
    "prefill": _prefill,
    "decode": _decode,
    "train": _train_text,
    "train_short": _train_short,
    "encode": _encode_text,
    "classify": _classify,
    "train_images": _train_images,
    "segment": partial(_segment, field="out"),
    "segment_logits": partial(_segment, field="logits"),
    "listen": _encode_sound,
    "transcribe": _transcribe,
    "adamw": partial(_optimize, name="AdamW"),
    "adam": partial(_optimize, name="Adam"),
    "sgd": partial(_optimize, name="SGD", momentum=0.9, weight_decay=1e-4),
    "rmsprop": partial(_optimize, name="RMSprop", momentum=0.9),
}
_FOUR = {"num_hidden_layers": 4}
_MODELS: dict[str, dict[str, tuple[str, Callable[[], nn.Module]]]] = {
    "tune": {
        "llama": ("train decode", partial(_decoder, "Llama", 2048, 8192, 32, 8)),
        "qwen3": ("prefill", partial(_decoder, "Qwen3", 1024, 3072, 16, 8)),
        "gpt2": ("train adamw", partial(_transformer, "GPT2LMHeadModel", n_layer=4)),
        "t5": (
            "train_short",
            partial(
                _transformer, "T5ForConditionalGeneration", num_layers=2, decoder_start_token_id=0, vocab_size=32_000
            ),
        ),
        "roberta": (
            "encode",
            partial(_transformer, "RobertaModel", **_FOUR, vocab_size=32_000, max_position_embeddings=514),
        ),
        "qwen3_moe": (
            "train",
            partial(_decoder, "Qwen3Moe", 2048, 6144, 32, 4, 2, num_experts=16, num_experts_per_tok=4),
        ),
        "olmoe": ("decode", partial(_decoder, "Olmoe", 2048, 1024, 16, 16, 2, num_experts=32)),
        "wav2vec2": ("listen", partial(_transformer, "Wav2Vec2Model", **_FOUR)),
        "resnet50": ("train_images", partial(_torchvision, "resnet50")),
        "resnet18": ("sgd", partial(_torchvision, "resnet18")),
        "fcn": ("segment", partial(_torchvision, "fcn_resnet50", weights_backbone=None)),
        "mobilenetv3": ("classify", partial(_timm, "mobilenetv3_large_100")),
        "convnext": ("train_images", partial(_timm, "convnext_nano")),
        "swin": ("train_images", partial(_timm, "swin_tiny_patch4_window7_224")),
        "vit": ("classify", partial(_timm, "vit_base_patch16_224")),
    },
    "score": {
        "gemma2": ("train", partial(_decoder, "Gemma2", 2304, 9216, 8, 4, 2)),
        "phi3": ("decode", partial(_decoder, "Phi3", 3072, 8192, 32, 32, 2)),
        "phi": ("prefill", partial(_decoder, "Phi", 2048, 8192, 32, 32)),
        "neox": ("train", partial(_decoder, "GPTNeoX", 1024, 4096, 16, 16)),
        "bloom": (
            "prefill",
            partial(_transformer, "BloomForCausalLM", hidden_size=1024, n_head=16, n_layer=4, vocab_size=32_000),
        ),
        "bert": ("train_short adam", partial(_transformer, "BertForMaskedLM", **_FOUR)),
        "deberta": (
            "encode",
            partial(
                _transformer,
                "DebertaV2Model",
                **_FOUR,
                vocab_size=32_000,
                hidden_size=768,
                intermediate_size=3072,
                num_attention_heads=12,
                relative_attention=True,
                position_buckets=256,
                pos_att_type=["p2c", "c2p"],
            ),
        ),
        "mixtral": ("prefill", partial(_decoder, "Mixtral", 1024, 3584, 32, 8, 2)),
        "granite_moe": (
            "train",
            partial(_decoder, "GraniteMoe", 1024, 512, 16, 8, 2, num_local_experts=32, num_experts_per_tok=8),
        ),
        "whisper": ("transcribe", partial(_transformer, "WhisperForConditionalGeneration")),
        "segformer": ("segment_logits", partial(_transformer, "SegformerForSemanticSegmentation", num_labels=150)),
        "deit": ("train_images", partial(_timm, "deit_small_patch16_224")),
        "efficientnet": ("train_images", partial(_timm, "efficientnet_b0")),
        "poolformer": ("classify", partial(_timm, "poolformer_s12")),
        "densenet": ("classify", partial(_torchvision, "densenet121")),
        "shufflenet": ("classify", partial(_torchvision, "shufflenet_v2_x1_0")),
        "squeezenet": ("rmsprop", partial(_torchvision, "squeezenet1_1")),
    },
}
PARTS = {
    part: [f"{model}/{task}" for model, (tasks, _) in models.items() for task in tasks.split()]
    for part, models in _MODELS.items()
}


def build(name: str, device: str) -> Step:
    """`name` is a model and a task, as in `llama/train`. A GPU runs in bfloat16, and a CPU in float32."""
    model, task = name.split("/")
    _, make = (_MODELS["tune"] | _MODELS["score"])[model]
    torch.manual_seed(0)
    with torch.device(device):
        module = make().to(device, torch.bfloat16 if _on_gpu() else torch.float32)
        return _TASKS[task](module.train(task.startswith("train")))
