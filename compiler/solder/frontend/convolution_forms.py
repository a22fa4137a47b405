"""Rewrites a convolution, or its backward pass, into the form that runs fastest.

A depthwise one becomes a kernel of solder's own, and a 1 × 1 one a matmul. The library keeps the rest.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend import convolution
from solder.frontend.convolution import CHANNEL_GROUP, MAX_TAPS, Convolution
from solder.frontend.editing import Editor, example, in_order, memory_order, same_layout
from solder.frontend.recompute import recomputing
from solder.frontend.sizes import Sizes

aten = torch.ops.aten
_MAX_TAPS_OF_WEIGHT_GRADIENT = 8  # Each tap is a reduction.


def rewrite(node: fx.Node, layer: Convolution, to_channels_last: bool) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each result that is used, and its replacement, which may have another layout."""
    forms = _Forms(layer, Editor(node, node), to_channels_last and layer.allows_channels_last)
    operands: Any = node.args[:3]
    if node.target is aten.convolution.default:
        yield node, forms.forward(example(node), *operands)
        return
    gradients = forms.input_gradient, forms.weight_gradient, forms.bias_gradient
    for user in list(node.users):
        if example(user) is not None:
            position: Any = user.args[1]
            yield user, gradients[position](example(user), *operands)


def _has_channels_last(x: fx.Node) -> bool:
    return Sizes.hint(example(x).stride()[1]) == 1


def _laid_out_as(x: fx.Node, result: Tensor) -> Tensor:
    is_expanded = not all(map(Sizes.hint, example(x).stride()))
    return result if is_expanded else in_order(result, memory_order(example(x)))


class _Forms:
    """Builds the replacement of each result, given eager's example of it."""

    def __init__(self, layer: Convolution, editor: Editor, converts: bool) -> None:
        self.layer, self.editor, self.converts = layer, editor, converts
        self.image = list(range(2, layer.x.dim()))
        self.channels_last = [0, *self.image, 1]

    def forward(self, result: Tensor, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> fx.Node:
        layer, call = self.layer, self.editor.call
        if layer.has_few_channels and self.converts:
            forms, x, weight = self._folded(x, weight)
            return forms.forward(result, x, weight, bias)
        if layer.wider_group and self.converts:
            forms, x, weight = self._with_wider_groups(x, weight)
            padded = result.new_empty([result.shape[0], example(weight).shape[0], *result.shape[2:]])
            product = forms.forward(padded, x, weight, None)
            return self._with_bias(self._regrouped(product, layer.size(1, 2)), bias)
        x = self._arranged(x)
        if layer.is_depthwise:
            result = _laid_out_as(x, result)
            return call(convolution.depthwise_convolution, x, weight, bias, *layer.settings, result=result)
        if self._multiplies(x):
            return self._matmul(x, call(aten.squeeze.dims, weight, self.image), bias)
        x, last = self._as_in_eager(x), in_order(result, self.channels_last)
        # Strides that differ only in form would make a returned result a view, whose updates autograd cannot see.
        result = last if self.converts and not same_layout(last, result) else result
        if layer.on_cpu:  # There the bias costs the library nothing.
            return call(aten.convolution.default, x, self._arranged(weight), bias, *layer.settings, result=result)
        product = call(aten.convolution.default, x, self._arranged(weight), None, *layer.settings, result=result)
        return self._with_bias(product, bias)

    def _with_bias(self, product: fx.Node, bias: fx.Node | None) -> fx.Node:
        """The library adds the bias in a pass of its own. This way it fuses with what follows."""
        if bias is None:
            return product
        return self.editor.call(aten.add.Tensor, product, self.editor.reshape(bias, [-1] + [1] * len(self.image)))

    def input_gradient(self, result: Tensor, gradient: fx.Node, x: fx.Node, weight: fx.Node) -> fx.Node:
        layer, call, gradient = self.layer, self.editor.call, self._arranged(gradient)
        if (
            layer.is_depthwise
            and layer.size(0) <= MAX_TAPS * layer.groups
            and 1 in map(max, (layer.stride, layer.dilation))
        ):
            arguments = gradient, self._arranged(x), weight, None, *layer.settings
            return call(convolution.depthwise_input_gradient, *arguments, result=_laid_out_as(gradient, result))
        if layer.wider_group and self.converts:
            forms, x, weight = self._with_wider_groups(x, weight)
            padded = forms.input_gradient(example(x), self._regrouped(gradient, layer.wider_group), x, weight)
            return self._regrouped(padded, layer.size(1, 2))
        if self._multiplies(gradient):
            return self._matmul(gradient, call(aten.t.default, call(aten.squeeze.dims, weight, self.image)), None)
        return self._from_library(0, result, gradient, self._as_in_eager(x), weight)

    def weight_gradient(self, result: Tensor, gradient: fx.Node, x: fx.Node, weight: fx.Node) -> fx.Node:
        layer, editor = self.layer, self.editor
        if layer.has_few_channels and self.converts:
            forms, x, weight = self._folded(x, weight)
            padded = forms.weight_gradient(example(weight), gradient, x, weight)
            folded = editor.call(aten.slice.Tensor, padded, 1, 0, layer.size(1) // forms.layer.taps)
            if forms.layer.taps == 1:
                return editor.reshape(folded, result.shape)
            return editor.permute(editor.reshape(folded, result.mT.shape), [0, 1, 3, 2])
        if layer.wider_group and self.converts:
            forms, x, weight = self._with_wider_groups(x, weight)
            padded = forms.weight_gradient(example(weight), self._regrouped(gradient, layer.wider_group), x, weight)
            return self._resized_filters(padded, layer.size(1, 2))
        if layer.is_depthwise and len(self.image) == 1 and layer.taps <= _MAX_TAPS_OF_WEIGHT_GRADIENT:
            arguments = gradient, x, weight, None, *layer.settings
            return editor.call(convolution.depthwise_weight_gradient, *arguments, result=result)
        if self.converts and not layer.on_cpu and layer.groups > 1 and 1 < layer.size(1, 2) < CHANNEL_GROUP:
            # With such narrow groups, this one call is faster channels-first by more than converting takes.
            order = [0, 1, *self.image]
            operands = (editor.in_order(operand, order) for operand in (gradient, x, weight))
            return _Forms(layer, editor, converts=False)._from_library(1, in_order(result, order), *operands)
        return self._for_parameters()._from_library(1, result, gradient, x, weight)

    def bias_gradient(self, _result: Tensor, gradient: fx.Node, *_operands: fx.Node) -> fx.Node:
        return self.editor.call(aten.sum.dim_IntList, self._for_parameters()._arranged(gradient), [0, *self.image])

    def _for_parameters(self) -> "_Forms":
        """With channels first, the library's gradient of depthwise weights takes longer than converting does."""
        layer = self.layer
        return _Forms(layer, self.editor, self.converts or (layer.is_depthwise and layer.allows_channels_last))

    def _arranged(self, x: fx.Node) -> fx.Node:
        return self.editor.in_order(x, self.channels_last) if self.converts else x

    def _as_in_eager(self, x: fx.Node) -> fx.Node:
        """The library gives its result the layout of `x`, which an earlier layer may have changed."""
        is_moved = not self.converts and not same_layout(example(x), self.layer.x)
        return self.editor.in_order(x, memory_order(self.layer.x)) if is_moved else x

    def _from_library(self, position: int, result: Tensor, *operands: fx.Node) -> fx.Node:
        result = in_order(result, self.channels_last) if self.converts else result
        wanted = [other == position for other in range(3)]
        arguments = *map(self._arranged, operands), None, *self.layer.settings, wanted
        results = tuple(result if is_wanted else None for is_wanted in wanted)
        gradients = self.editor.call(aten.convolution_backward.default, *arguments, result=results)
        return self.editor.call(operator.getitem, gradients, position)

    def _multiplies(self, x: fx.Node) -> bool:
        """With channels first each image is a matrix, which is fast only with aligned rows."""
        pixels = math.prod(map(Sizes.hint, example(x).shape[2:]))
        return self.layer.is_matmul and (_has_channels_last(x) or pixels % 8 == 0)

    def _matmul(self, x: fx.Node, matrix: fx.Node, bias: fx.Node | None) -> fx.Node:
        """`matrix` has a row for each channel of the result."""
        editor, call = self.editor, self.editor.call
        batch, channels, *image = editor.sizes(x)
        if _has_channels_last(x):
            pixels = editor.permute(editor.in_order(x, self.channels_last), self.channels_last)
            operands = editor.reshape(pixels, [-1, channels]), call(aten.t.default, matrix)
            product = call(aten.addmm.default, bias, *operands) if bias else call(aten.mm.default, *operands)
            return editor.permute(editor.reshape(product, [batch, *image, -1]), [0, -1, *range(1, len(image) + 1)])
        images = editor.reshape(editor.in_order(x, [0, 1, *self.image]), [batch, channels, -1])
        product = call(aten.bmm.default, call(aten.expand.default, matrix, [batch, -1, -1]), images)
        product = call(aten.add.Tensor, product, editor.reshape(bias, [-1, 1])) if bias else product
        return editor.reshape(product, [batch, -1, *image])

    def _with_wider_groups(self, x: fx.Node, weight: fx.Node) -> tuple["_Forms", fx.Node, fx.Node]:
        """The same convolution with channels of zeros at the end of each group."""
        width = self.layer.wider_group
        assert width
        x, weight = self._regrouped(x, width), self._resized_filters(weight, width)
        return _Forms(replace(self.layer, x=example(x), weight=example(weight)), self.editor, converts=True), x, weight

    def _regrouped(self, x: fx.Node, width: float) -> fx.Node:
        """With each group of channels padded or cut to that width."""
        editor = self.editor
        batch, _, *image = editor.sizes(x)
        pixels = editor.permute(self._arranged(x), self.channels_last)
        groups = editor.reshape(pixels, [batch, *image, self.layer.groups, -1])
        resized = editor.call(aten.constant_pad_nd.default, groups, [0, width - example(groups).shape[-1]])
        joined = editor.reshape(editor.in_order(resized, range(len(image) + 3)), [batch, *image, -1])
        return editor.permute(joined, [0, -1, *range(1, len(image) + 1)])

    def _resized_filters(self, weight: fx.Node, width: float) -> fx.Node:
        editor = self.editor
        _, old, *window = editor.sizes(weight)
        groups = editor.reshape(weight, [self.layer.groups, old, old, *window])
        padding = [0, 0] * len(window) + [0, width - example(weight).shape[1]] * 2
        resized = editor.call(aten.constant_pad_nd.default, groups, padding)
        return editor.reshape(
            editor.in_order(resized, [0, 1, *range(3, len(window) + 3), 2]), [-1, int(width), *window]
        )

    def _folded(self, x: fx.Node, weight: fx.Node) -> tuple["_Forms", fx.Node, fx.Node]:
        """im2col: the same convolution with the window moved into the channels. If that is large, only its width."""
        layer = self.layer
        dims = [2, 3] if layer.size(1) <= 2 * layer.size(0, 1) else [3]
        padding = [layer.padding[dim - 2] for dim in reversed(dims) for _side in range(2)]
        overlap = any(layer.weight.shape[dim] > layer.stride[dim - 2] for dim in dims)
        editor = recomputing(self.editor) if overlap else self.editor  # The windows then outgrow the image.
        x = editor.call(aten.constant_pad_nd.default, x, padding) if any(padding) else x
        x, weight = self._windows(x, dims, editor), self._windows(weight, dims, self.editor)
        stride, padding = ([1, 1], [0, 0]) if 2 in dims else ([layer.stride[0], 1], [layer.padding[0], 0])
        inner = replace(layer, x=example(x), weight=example(weight), stride=stride, padding=padding)
        return _Forms(inner, self.editor, converts=True), x, weight

    def _windows(self, x: fx.Node, dims: list[int], editor: Editor) -> fx.Node:
        for dim in dims:
            x = editor.call(aten.unfold.default, x, dim, self.layer.weight.shape[dim], self.layer.stride[dim - 2])
        x = editor.permute(x, [0, 2, 3, 1, *range(4, example(x).dim())])
        x = editor.call(aten.clone.default, x, memory_format=torch.contiguous_format)
        x = editor.reshape(x, [*editor.sizes(x)[:3], -1])
        channels = Sizes.hint(example(x).shape[-1])
        # The library takes 32 channels in 0.6 of the time of 24.
        if spare := -channels % (32 if 16 < channels < 32 else CHANNEL_GROUP):
            x = editor.call(aten.constant_pad_nd.default, x, [0, spare])
        return editor.permute(x, [0, 3, 1, 2])
