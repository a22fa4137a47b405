"""Describes a convolution, and which of its forms can run it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.editing import example, has_known_sizes
from solder.frontend.torch_private import tree_leaves
from solder.ir.dtypes import HALVES

aten = torch.ops.aten

MAX_TAPS = 49
"""A depthwise kernel writes its terms out."""
MAX_INLINED_TAPS = 8
CHANNEL_GROUP = 8
"""The library's fast kernels take channels in groups of this many."""
_MIN_LAYERS_TO_CONVERT = 3
_MIN_PADDED_GROUP, _MAX_PADDED_GROUP = 5, 128


# These stand in a graph for the calls that lowering makes kernels of.


def depthwise_convolution(*args: Any) -> Any:
    return aten.convolution.default(*args)


def depthwise_input_gradient(*args: Any) -> Any:
    return aten.convolution_backward.default(*args, [True, False, False])[0]


def depthwise_weight_gradient(*args: Any) -> Any:
    return aten.convolution_backward.default(*args, [False, True, False])[1]


@dataclass(frozen=True)
class Convolution:
    x: Tensor
    weight: Tensor
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int
    on_cpu: bool = field(kw_only=True)
    """Whether the target is a CPU, whatever device the examples have."""

    @staticmethod
    def match(node: fx.Node, on_cpu: bool) -> "Convolution | None":
        """From `convolution` or `convolution_backward`. What ATen would refuse is left to it, and keeps its error."""
        if node.target is aten.convolution.default:
            result, (x, weight, bias, *settings) = example((node, node.args))
        elif node.target is aten.convolution_backward.default:
            result, x, weight, _bias_shape, *settings, _wanted = example(node.args)
            bias = None
        else:
            return None
        tensors = [item for item in tree_leaves(example([node, node.args])) if isinstance(item, Tensor)]
        if not all(has_known_sizes(item) and (item.dtype, item.device) == (x.dtype, x.device) for item in tensors):
            return None
        if not all(isinstance(item, int) for item in tree_leaves(settings)) or x.dim() != weight.dim():
            return None
        settings = [list(item) * ((x.dim() - 2) // len(item)) if isinstance(item, list) else item for item in settings]
        found = Convolution(x, weight, *settings, on_cpu=on_cpu)
        is_valid = min(found.padding) >= 0 and min(found.stride + found.dilation) > 0 and found._gives(result)
        bias_fits = bias is None or bias.shape == result.shape[1:2]
        return found if is_valid and bias_fits and x.dtype in (*HALVES, torch.float32) else None

    def _gives(self, result: Tensor) -> bool:
        """Whether the shapes fit, which tracing does not check in full. Comparing dynamic sizes guards on them."""
        source, target = (result, self.x) if self.transposed else (self.x, result)
        outputs, per_group, *window = self.weight.shape
        if source.dim() != target.dim() or source.shape[1] != per_group * self.groups or outputs % self.groups:
            return False
        dims = zip(source.shape[2:], window, self.stride, self.padding, self.dilation, strict=True)
        image = [(size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in dims]
        return list(target.shape) == [source.shape[0], outputs, *image]

    @property
    def settings(self) -> tuple[Any, ...]:
        return self.stride, self.padding, self.dilation, self.transposed, self.output_padding, self.groups

    def size(self, first: int, end: int | None = None) -> float:
        """The product of those sizes of the weight. A dynamic one counts as infinite."""
        return math.prod(size if isinstance(size, int) else math.inf for size in self.weight.shape[first:end])

    @property
    def taps(self) -> float:
        return self.size(2)

    @property
    def is_depthwise(self) -> bool:
        """And solder's kernel is the faster, which on a CPU it is only for a short window along a sequence."""
        most_taps = MAX_TAPS if not self.on_cpu else MAX_INLINED_TAPS if self.x.dim() == 3 else 0
        return self.groups > 1 and self.size(1, 2) == 1 and not self.transposed and self.taps <= most_taps

    @property
    def uses_tensor_cores(self) -> bool:
        cudnn: Any = torch.backends.cudnn
        return self.x.dtype in HALVES or cudnn.conv.fp32_precision == "tf32"

    @property
    def is_matmul(self) -> bool:
        """On a CPU a matmul has no epilogue to gain."""
        is_pointwise = self.taps == self.groups == max(self.stride) == 1 and not (any(self.padding) or self.transposed)
        # Convolutions and matmuls each have their own switch for TF32.
        full_precision = not self.uses_tensor_cores and torch.backends.cuda.matmul.fp32_precision != "tf32"
        return is_pointwise and (self.x.dtype in HALVES or full_precision) and not self.on_cpu

    @property
    def allows_channels_last(self) -> bool:
        """ATen makes the operands of a 1-D convolution contiguous. With one channel a CPU has nothing to gain."""
        pays = self.size(0, 2) > 1 if self.on_cpu else self.uses_tensor_cores
        return pays and self.x.dim() > 3

    @property
    def fills_a_channel_group(self) -> bool:
        """With fewer channels both in and out, the tensor cores would multiply mostly padding."""
        return max(self.size(0, 1), self.size(1, 2) * self.groups) >= CHANNEL_GROUP

    @property
    def has_few_channels(self) -> bool:
        """As a network's first layer has, which reads the image."""
        is_plain = self.groups == max(self.dilation) == 1 and not self.transposed and self.x.dim() == 4
        is_narrow = self.size(1, 2) < CHANNEL_GROUP and not self.on_cpu
        return is_plain and is_narrow and self.taps > 1 and self.size(0) < math.inf

    @property
    def wider_group(self) -> int | None:
        """The power of two to pad each group of channels to. At other widths the library is several times slower."""
        width = self.size(1, 2)
        is_even = self.groups > 1 and self.size(0, 1) == width * self.groups < math.inf and not self.transposed
        wider = 1 << (int(width) - 1).bit_length() if is_even else 0
        return wider if _MIN_PADDED_GROUP <= width < wider <= _MAX_PADDED_GROUP and not self.on_cpu else None


def channels_last_pays(forward: Sequence[Convolution]) -> bool:
    """The libraries' kernels need channels last, so each call would convert. The other forms gain less by it."""
    layers = [one for one in forward if one.allows_channels_last and (one.on_cpu or one.fills_a_channel_group)]
    return len(layers) >= _MIN_LAYERS_TO_CONVERT or not all(one.is_depthwise or one.is_matmul for one in layers)
