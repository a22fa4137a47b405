"""Spells out `scaled_dot_product_attention` of a few queries, so that the `attention` pass gives it to the template.

The library would need the whole cache copied for each head of a group, and the mask stored. The template needs neither.
"""

from typing import Any

import torch
from torch import fx

from solder.frontend.attention import MAX_HEAD_SIZE
from solder.frontend.editing import Editor, example, has_known_sizes, is_view
from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import named_arguments
from solder.ir.dtypes import HALVES

aten = torch.ops.aten

_FUSED = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
_MAX_QUERIES = 16
_MIN_KEYS = 64  # Fewer are not worth a loop.


def spell_out_decoding(module: fx.GraphModule) -> None:
    calls = [node for op in _FUSED for node in module.graph.find_nodes(op="call_function", target=op)]
    for node in (decoding := list(filter(_suits_the_template, calls))):
        output = _attention(Editor(node, node), named_arguments(node), example(node)[0])
        for user in list(node.users):
            user.replace_all_uses_with(output)
            module.graph.erase_node(user)
        module.graph.erase_node(node)
    if decoding:
        module.recompile()


def _mask_of(arguments: dict[str, Any]) -> Any:
    return arguments.get("attn_bias") or arguments.get("attn_mask")


def _suits_the_template(node: fx.Node) -> bool:
    arguments = named_arguments(node)
    query, key, value = example(node.args[:3])
    # A backward pass uses the other results.
    if arguments["dropout_p"] or arguments["is_causal"] or any(user.users and user.args[1] for user in node.users):
        return False
    if not all(has_known_sizes(x) and x.dtype in HALVES and x.dim() == 4 for x in (query, key, value)):
        return False
    static = (*query.shape[1:], key.shape[1], value.shape[1], value.shape[3])
    if not all(isinstance(size, int) for size in static) or len({str(x.shape[0]) for x in (query, key, value)}) > 1:
        return False
    fits = all(1 < x.shape[3] <= MAX_HEAD_SIZE and query.shape[1] % x.shape[1] == 0 for x in (key, value))
    is_decoding = query.shape[2] <= _MAX_QUERIES and Sizes.hint(key.shape[2]) >= _MIN_KEYS
    return fits and is_decoding and (_mask_of(arguments) is not None or _is_repeated(arguments["key"]))


def _is_repeated(node: fx.Node) -> bool:
    while is_view(node):
        node = node.all_input_nodes[0]
    is_copy = node.target is aten.clone.default and node.all_input_nodes[0].target is aten.expand.default
    return is_copy or node.target is aten.repeat.default


def _attention(editor: Editor, arguments: dict[str, Any], result: torch.Tensor) -> fx.Node:
    """As in the library, the scores stay in fp32, and a row that is wholly masked gives zeros."""
    call = editor.call
    batch, heads, queries, head_size = editor.sizes(arguments["query"])
    keys = editor.sizes(arguments["key"])[2]

    def for_each_head(x: fx.Node) -> fx.Node:
        _, groups, *matrix = editor.sizes(x)
        repeated = call(aten.expand.default, call(aten.unsqueeze.default, x, 2), [-1, -1, heads // groups, -1, -1])  # type: ignore[operator]
        return editor.reshape(editor.in_order(repeated, range(5)), [-1, *matrix])

    def widened(x: fx.Node) -> fx.Node:
        return call(aten._to_copy.default, x, dtype=torch.float32)

    query, key, value = (for_each_head(arguments[name]) for name in ("query", "key", "value"))
    products = call(aten.bmm.default, widened(query), call(aten.transpose.int, widened(key), 1, 2))
    scale = head_size**-0.5 if arguments["scale"] is None else arguments["scale"]  # type: ignore[operator]
    scores = call(aten.mul.Tensor, editor.reshape(products, [batch, heads, queries, keys]), scale)
    if mask := _mask_of(arguments):
        scores = call(aten.add.Tensor, scores, widened(mask))
    scores = editor.reshape(editor.in_order(scores, range(4)), [-1, queries, keys])
    peak = call(aten.clamp.default, call(aten.amax.default, scores, [-1], True), torch.finfo(torch.float32).min)
    terms = call(aten.exp.default, call(aten.sub.Tensor, scores, peak))
    total = call(aten.sum.dim_IntList, terms, [-1], True)
    divisor = call(aten.masked_fill.Scalar, total, call(aten.eq.Scalar, total, 0), 1)
    weights = call(aten._to_copy.default, call(aten.div.Tensor, terms, divisor), dtype=result.dtype)
    output = editor.reshape(call(aten.bmm.default, weights, value), [batch, heads, queries, -1])
    return editor.laid_out_like(output, result)
