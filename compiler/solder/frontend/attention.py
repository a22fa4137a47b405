"""Changes the joint graph so that attention's backward pass needs one or two numbers a row, and not the scores.

Any schedule of the new graph is right. The `attention` pass is what makes it fast.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from solder.frontend.editing import Editor, example, is_view
from solder.frontend.recompute import (
    COPIES,
    PRODUCTS,
    elements,
    recompute,
    recompute_copies,
    recompute_copies_of,
    tensors,
)
from solder.frontend.scores import (
    factors_on,
    has_other_uses,
    is_returned,
    scores_of,
    takes_a_tensor,
    way_back,
    way_to_product,
)
from solder.frontend.sizes import Sizes

aten = torch.ops.aten

MAX_HEAD_SIZE = 256
_MIN_KEYS = 16  # Shorter rows gain nothing, nor does a single query, and the forward pass may not be fused.


def _widening(name: str) -> Any:
    """An operation that copies to fp32. The `attention` pass gives the copy the digits that were rounded away."""

    @torch.library.custom_op(f"solder::{name}", mutates_args=())
    def widen(x: Tensor) -> Tensor:
        return x.to(torch.float32, copy=True)

    widen.register_fake(lambda x: torch.empty_like(x, dtype=torch.float32))
    return getattr(torch.ops.solder, name).default


UNROUNDED, UNROUNDED_SCORES = _widening("unrounded"), _widening("unrounded_scores")


def recompute_scores(module: fx.GraphModule, library_pays: Callable[[int, int, int, int], bool] | None) -> None:
    """`library_pays` says by batch, queries, keys and head size whether the library gets a plain backward pass."""
    if not (softmaxes := module.graph.find_nodes(op="call_function", target=aten._softmax.default)):
        return
    for softmax in filter(scores_of, softmaxes):
        _drop_own_shift(softmax)
    module.graph.eliminate_dead_code()
    for softmax in module.graph.find_nodes(op="call_function", target=aten._softmax.default):
        x = example(softmax)
        if x.dtype == torch.float64 or elements(softmax) < 2 or (softmax.args[1] + 1) % x.dim():
            continue
        if (isinstance(x.shape[-1], int) and x.shape[-1] < _MIN_KEYS) or (x.dim() > 1 and Sizes.hint(x.shape[-2]) == 1):
            continue
        scores, weights = scores_of(softmax), way_to_product(softmax, Sizes.hint(x.shape[-1]), stride=1)
        if not scores or not weights or has_other_uses(scores + weights[:-1], weights[-1]):
            continue
        *_, operand, output = weights
        side = output.args.index(operand)
        products = [node for node in scores if node.target in PRODUCTS]
        heads = example(output).shape[-1 - side], *(example(node.args[-1]).shape[-2] for node in products)
        if not all(Sizes.hint(head) > 1 and bound_head_size(head) for head in heads):
            continue
        is_plain = not any(map(takes_a_tensor, scores))
        sizes = math.prod(x.shape[:-2]), *x.shape[-2:], heads[0]
        is_static = all(isinstance(size, int) for size in sizes)
        for_library = is_plain and is_static and library_pays and library_pays(*sizes)
        if _rewrite_gradient(softmax, operand, output):
            replacement = _with_row_statistics(softmax, scores, is_plain)
            recompute(output.args[side], like=replacement, also=UNROUNDED_SCORES)
            recompute_copies(tensors(output)[1 - side])
            if for_library:
                _transpose_key_gradient(products[0])
    module.graph.eliminate_dead_code()
    module.recompile()


def bound_head_size(size: int | torch.SymInt) -> bool:
    """Whether a head fits one block. A dynamic one is guarded to stay within the block that it needs today."""
    hint = Sizes.hint(size)
    if isinstance(size, torch.SymInt) and size.node.hint and hint <= MAX_HEAD_SIZE:
        has_limit = size.node.shape_env.bound_sympy(size.node.expr).upper.is_Integer  # As from `mark_dynamic`.
        return bool(has_limit or size <= max(1 << (hint - 1).bit_length(), 64))
    return hint <= MAX_HEAD_SIZE


def _drop_own_shift(softmax: fx.Node) -> None:
    """Programs often subtract the rows' maximum first. The softmax does so anyway, and two maxima would not fuse."""
    (shifted,), rank = tensors(softmax), example(softmax).dim()
    if shifted.target in COPIES and len(shifted.users) == 1 and example(shifted).dtype == torch.float32:
        (shifted,) = tensors(shifted)
    if shifted.target is not aten.sub.Tensor or shifted.kwargs or len(shifted.users) > 1:
        return
    scores, shift = shifted.args
    dim: Any
    match _undetached(shift):
        case fx.Node(target=operator.getitem, args=(fx.Node(target=aten.max.dim, args=(source, dim, True)), 0)):
            pass
        case fx.Node(target=aten.amax.default, args=(source, [dim], True)):
            pass
        case _:
            return
    is_same_dim = softmax.args[1] in (dim, dim - rank, dim + rank)
    is_narrowed = example(softmax).itemsize < example(shifted).itemsize
    if is_same_dim and not is_narrowed and isinstance(scores, fx.Node) and _undetached(source) is scores:
        shifted.replace_all_uses_with(scores)


def _undetached(node: Any) -> Any:
    is_alias = isinstance(node, fx.Node) and node.target in (aten.detach.default, aten.alias.default)
    return _undetached(node.args[0]) if is_alias else node


def _rewrite_gradient(softmax: fx.Node, weights: fx.Node, output: fx.Node) -> bool:
    """Softmax's gradient is `p * (g - delta)`, where delta is `sum(g * p)`, or `sum(output * its gradient)`.

    Returns whether the graph has that gradient, with nothing in `g` but what comes through the output.
    """
    for total in softmax.graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        match total.args[0]:
            case fx.Node(target=aten.mul.Tensor, args=(g, p)) as gp if way_back(p, softmax)[0] is softmax:
                differences = [user for user in gp.users if user.target is aten.sub.Tensor]
                break
    else:
        return False
    side, way = output.args.index(weights), way_back(g)
    source = way[0]
    if len(differences) != 1 or source.target is not output.target:
        return False
    transposes = (aten.transpose.int, aten.t.default)
    if source.args[1 - side].target not in transposes or source.args[1 - side].args[0] is not output.args[1 - side]:
        return False
    if Counter(factors_on(way)) != Counter(factors_on(way_back(weights, softmax))):  # As when a hook scales `g`.
        return False

    editor = Editor(total, total)
    add = editor.call
    recompute_copies_of(saved := _saved(output))
    operands = saved, source.args[side]
    wide = [add(aten._to_copy.default, operand, dtype=torch.float32) for operand in operands]
    sums = add(aten.sum.dim_IntList, add(aten.mul.Tensor, *wide), [-1 - side], True)
    delta = add(aten.expand.default, sums, editor.sizes(source))
    for step in way:  # It takes the way of `g`, so that it arrives in the same order.
        delta = add(step.target, delta, *step.args[1:]) if is_view(step) else editor.laid_out_like(delta, example(step))
    differences[0].replace_all_uses_with(add(aten.mul.Tensor, p, add(aten.sub.Tensor, g, delta)))
    return True


def _saved(output: fx.Node) -> fx.Node:
    """The output, for delta. Eager does not save it, so the caller may overwrite the one that is returned.

    Its rounding would keep the gradients of a row's scores from adding up to zero.
    """
    dtype, users = example(output).dtype, list(output.users)
    as_it_is = dtype == torch.float32
    if as_it_is and not is_returned(output):
        return output
    add = Editor(output, output.next).call
    saved = output if as_it_is else add(UNROUNDED, output)
    saved.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    copy = add(aten.clone.default, saved) if as_it_is else add(aten._to_copy.default, saved, dtype=dtype)
    for user in users:
        user.replace_input_with(output, copy)
    return saved


def _with_row_statistics(softmax: fx.Node, scores: list[fx.Node], is_plain: bool) -> fx.Node:
    """Replace the softmax by `exp(x - logsumexp(x))`."""
    editor = Editor(softmax, softmax)
    add = editor.call
    x: Any = softmax.args[0]
    if any(example(score).dtype != torch.float32 for score in scores):
        x = add(UNROUNDED_SCORES, x)  # Both passes must have the same scores, even if only one is fused.
    peak = add(aten.amax.default, x, [-1], True)
    terms = add(aten.exp.default, add(aten.sub.Tensor, x, peak))
    log_total = add(aten.log.default, add(aten.sum.dim_IntList, terms, [-1], True))
    saved = [add(aten.add.Tensor, peak, log_total)]
    if not is_plain:  # Beside a mask's huge negative peak the logarithm is rounded away. This is what was lost.
        saved.append(add(aten.add.Tensor, add(aten.sub.Tensor, peak, saved[0]), log_total))
    for node in saved:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        x = add(aten.sub.Tensor, x, node)
    weights = add(aten.exp.default, x)
    weights = editor.laid_out_like(add(aten._to_copy.default, weights, dtype=example(softmax).dtype), example(softmax))
    softmax.replace_all_uses_with(weights)
    return weights


def _transpose_key_gradient(product: fx.Node) -> None:
    """Autograd computes the keys' gradient transposed. The library does not, so its result would need a copy."""
    transposes = (user for user in tensors(product)[0].users if user.target is aten.transpose.int)
    for gradient in [user for node in transposes for user in node.users if user.target is aten.bmm.default]:
        views: list[Any] = [gradient]
        while len(views[-1].users) == 1 and is_view(user := next(iter(views[-1].users))) and elements(user):
            views.append(user)
        add = Editor(gradient, views[-1]).call
        left, right = (add(aten.transpose.int, operand, 1, 2) for operand in gradient.args)
        node = add(aten.transpose.int, add(aten.bmm.default, right, left), 1, 2)
        with suppress(RuntimeError, ValueError):  # A later view may need the old layout.
            for view in views[1:]:
                node = add(view.target, node, *view.args[1:])
            views[-1].replace_all_uses_with(node)
