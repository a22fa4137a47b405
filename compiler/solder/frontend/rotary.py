"""Rewrites rotary embedding's `cat((-x[..., h:], x[..., :h]))` as a roll.

On a GPU each element of a cat computes both halves, and so computes twice any norm that comes before.
"""

import operator
from typing import Any

import torch
from torch import fx

from solder.frontend.editing import Editor, example, has_known_sizes

aten = torch.ops.aten


def roll_rotated_halves(module: fx.GraphModule) -> None:
    for cat in module.graph.find_nodes(op="call_function", target=aten.cat.default):
        match cat.args:
            case ([fx.Node(target=aten.neg.default, args=(upper,)), lower], int(dim)) if has_known_sizes(example(cat)):
                size = example(cat).shape[-1]
                if not (isinstance(size, int) and dim in (-1, example(cat).dim() - 1)):
                    continue
                if (x := _whole(lower, 0, size)) and x is _whole(upper, 1, size):
                    cat.replace_all_uses_with(_rolled(x, cat))
    module.graph.eliminate_dead_code()


def _whole(half: Any, which: int, size: int) -> Any:
    """The tensor, if the node is the first (0) or second (1) half of its last dimension, which has that size."""
    match half:
        case fx.Node(target=aten.slice.Tensor, args=(x, dim, int(start), _)):
            is_that_half = start == which * size // 2
        case fx.Node(target=operator.getitem, args=(fx.Node(target=aten.split.Tensor, args=(x, _, dim)), part)):
            is_that_half = bool(part == which)
        case _:
            return None
    lengths = str(example(x).shape[-1]), str(2 * example(half).shape[-1])  # As text, to guard on no symbol.
    return x if is_that_half and dim in (-1, example(x).dim() - 1) and lengths == (str(size), str(size)) else None


def _rolled(x: fx.Node, cat: fx.Node) -> fx.Node:
    editor, result = Editor(cat, cat), example(cat)
    add, size = editor.call, result.shape[-1]
    with result.fake_mode:
        places = add(aten.arange.default, size, device=result.device)
    rolled = add(aten.roll.default, x, [size // 2], [-1])
    signed = add(aten.where.self, add(aten.lt.Scalar, places, size // 2), add(aten.neg.default, rolled), rolled)
    return editor.laid_out_like(signed, result)
