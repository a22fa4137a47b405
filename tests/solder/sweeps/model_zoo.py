"""The networks of the model sweep, with random weights, and batches for them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers
from torch import nn

CLASSES = 10
IGNORED = -100


@dataclass(frozen=True)
class Network:
    module: nn.Module
    """From a batch's items to named tensors, with a `loss` if the batch has `labels`."""
    batches: list[dict]
    """Two, of different sizes."""


def text_batch(rows, length, vocabulary):
    """One full row, and the others padded on the right."""
    lengths = torch.linspace(length, length // 3, rows).long()
    mask = torch.arange(length) < lengths[:, None]
    tokens = torch.randint(1, vocabulary, (rows, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, IGNORED)}


def text_network(module, full):
    # The lengths are aligned alike, since torch's CUDA attention guards on the alignment of its mask.
    sizes = [(4, 128), (6, 192)] if full else [(3, 24), (5, 40)]
    return Network(module, [text_batch(*size, module.config.vocab_size) for size in sizes])


def image_network(module, side, full):
    batches = [
        {"pixel_values": torch.randn(rows, 3, side, side), "labels": torch.randint(CLASSES, (rows,))}
        for rows in ((8, 12) if full else (4, 6))
    ]
    return Network(module, batches)


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 176}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def gpt2(full):
    small = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 503, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.GPT2Config(
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False, **({} if full else small)
    )
    module = transformers.GPT2LMHeadModel(config)
    module.loss_type = "ForCausalLM"  # It cannot be told from the name of this class.
    return text_network(module, full)


def bert(full):
    config = transformers.BertConfig(**NO_DROPOUT, **({} if full else SMALL | {"vocab_size": 503}))
    return text_network(transformers.BertForMaskedLM(config), full)


def llama(full):
    """With grouped queries. The large one has GPT-2's width and depth, as a real one would not fit in float64."""
    large = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 2048}
    sizes = large if full else SMALL | {"vocab_size": 503}
    config = transformers.LlamaConfig(num_key_value_heads=2, attention_dropout=0.0, use_cache=False, **sizes)
    return text_network(transformers.LlamaForCausalLM(config), full)


def vit(full):
    sizes = {} if full else SMALL | {"image_size": 32, "patch_size": 8}
    # Left open, the problem type is filled in by the first loss, and the second call recompiles.
    config = transformers.ViTConfig(
        num_labels=CLASSES, problem_type="single_label_classification", **NO_DROPOUT, **sizes
    )
    return image_network(transformers.ViTForImageClassification(config), config.image_size, full)


def normalized_convolution(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = normalized_convolution(inputs, outputs, 3, stride)
        self.second = normalized_convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else normalized_convolution(inputs, outputs, 1, stride)

    def forward(self, x, relu):
        return relu(self.second(relu(self.first(x))) + self.shortcut(x))


class ResNet18(nn.Module):
    """In training it also returns the result of every ReLU, which the backward pass keeps in any case.

    A rounding can decide whether a ReLU passes a gradient, and which element of a pool gets it. Both choices are right,
    and far more than a rounding apart. Given another run's results as `choices`, gradients take the paths of that run.
    """

    def __init__(self, width):
        super().__init__()
        widths = [width << stage for stage in range(4) for _ in range(2)]
        self.stem = normalized_convolution(3, width, 7, 2)
        self.blocks = nn.ModuleList(map(BasicBlock, [width, *widths], widths))
        self.head = nn.Linear(widths[-1], CLASSES)

    def forward(self, pixel_values, labels=None, choices=None):
        activations = {}

        def relu(x):
            name, y = f"relu{len(activations)}", x.relu()
            activations[name] = y if choices is None else with_gradient_of(x * (choices[name] > 0), y)
            return activations[name]

        stem = relu(self.stem(pixel_values))
        x = F.max_pool2d(stem, 3, 2, 1)
        if choices is not None:
            places = F.max_pool2d(choices["relu0"], 3, 2, 1, return_indices=True)[1]
            x = with_gradient_of(stem.flatten(2).gather(2, places.flatten(2)).view_as(x), x)
        for block in self.blocks:
            x = block(x, relu)
        logits = self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))
        if labels is None:
            return {"logits": logits}
        kept = {name: activation.detach() for name, activation in activations.items()}
        return {"logits": logits, "loss": F.cross_entropy(logits, labels), **kept}


def with_gradient_of(path, value):
    return value.detach() + (path - path.detach())


def resnet18(full):
    return image_network(ResNet18(64 if full else 16), 224 if full else 64, full)


NETWORKS: dict[str, Callable[[bool], Network]] = {one.__name__: one for one in (gpt2, bert, llama, vit, resnet18)}


def build(name, full):
    torch.manual_seed(0)
    network = NETWORKS[name](full)
    # Biases and statistics start as 0 or 1, which would hide one that is dropped or misplaced.
    for vector in network.module.state_dict().values():
        if vector.ndim == 1 and vector.is_floating_point():
            vector += 0.1 * torch.randn_like(vector)
    return network
