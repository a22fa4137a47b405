"""Watches an eager run on the CPU, and rejects it unless there is just one right answer on every device.

Sums must be of whole numbers that stay exact in any order. A comparison with eager then needs no tolerance.
"""

import contextlib
import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.solder.fuzz.observe import observe
from tests.solder.fuzz.program import tensors

REJECTIONS = (RuntimeError, IndexError, ValueError, TypeError, AssertionError, ZeroDivisionError)
MOST_ELEMENTS = 500_000
# The limit of the wide types leaves fp32 room for the sum inside an average of 16.
LIMITS, WIDE_LIMIT = {torch.bfloat16: 256, torch.float16: 2048}, 2**20
SUMS = {"sum", "cumsum", "mean", "mm", "bmm", "addmm", "baddbmm", "mv", "dot", "avg_pool2d", "adaptive_avg_pool2d"}
SUMS |= {"scatter_add", "scatter_reduce", "index_add", "index_put", "index_put_impl", "put"}
# Their gradients depend on the order of ties, or on a quotient or a power.
LOOSE_GRADIENTS = {"topk", "kthvalue", "cumprod", "frexp"}


class Unspecified(ValueError):
    pass


def require(condition, reason):
    if not condition:
        raise Unspecified(reason)


def is_exact(program, inputs):
    """Whether eager accepts one call, backward included, and its results are beyond dispute."""
    try:
        arguments = tensors(inputs)
        with Exactness():
            seen = observe(program.function(), arguments)
    except REJECTIONS:
        return False
    return all(torch.equal(x, x.round()) for (kind, _), x in seen.items() if kind == "gradient")


class Exactness(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.is_view or op is torch.ops.aten.set_.source_Storage:
            return op(*args, **kwargs)
        name, operands = op.overloadpacket.__name__.strip("_"), tensors_in((args, kwargs))
        if any(x.numel() > 700 for x in operands):
            require_affordable(op, args, kwargs)
        if op._schema.is_mutable:
            require_separate(*operands[: 1 if name == "accumulate" else None])
        require_specified(name, args, kwargs)
        if (name in SUMS or name.endswith("_backward")) and operands[0].is_floating_point():
            require_exact_sum(op, args, kwargs)
        result = op(*args, **kwargs)
        if "empty" not in name:
            # Operands count too, as promotion may round one that is wider than the result.
            watched = tensors_in(result) + (operands if torch.Tag.pointwise in op.tags else [])
            limit = min((limit_of(x) for x in watched), default=0)
            require(all(largest(x) <= limit for x in watched), "a value leaves the exact range")
        return result


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def limit_of(x):
    return LIMITS.get(x.dtype, WIDE_LIMIT)


def magnitudes(x):
    return x.detach().double().abs().nan_to_num_(0, 0)


def largest(x):
    return magnitudes(x).max().item() if x.numel() else 0


def require_affordable(op, args, kwargs):
    """Asks for the size beforehand, because the outer product of two long rows would not fit in memory."""
    shapes = []
    with contextlib.suppress(RuntimeError):  # Some shapes depend on the data.
        shapes = tensors_in(op(*tree_map_only(torch.Tensor, lambda x: x.to("meta"), args), **kwargs))
    require(all(x.numel() <= MOST_ELEMENTS for x in shapes), "too many elements")


def require_separate(destination, *operands):
    home = destination.untyped_storage().data_ptr()
    require(not home or all(x.untyped_storage().data_ptr() != home for x in operands), "an update reads its target")
    reach = 0
    for stride, size in sorted(zip(destination.stride(), destination.shape, strict=True)):
        require(size < 2 or stride > reach, "an update's target overlaps itself")
        reach += stride * max(size - 1, 0)


def require_exact_sum(op, args, kwargs):
    floats = [x for x in tensors_in(args) if x.is_floating_point()]
    require(all(not magnitudes(x).frac().any() for x in floats), "a sum of fractions")
    positive = tree_map_only(torch.Tensor, lambda x: magnitudes(x) if x.is_floating_point() else x, args)
    options = {key: abs(item) if key in ("alpha", "beta") else item for key, item in kwargs.items() if key != "dtype"}
    sums = tensors_in(op(*positive, **options))
    require(max(map(largest, sums)) <= min(map(limit_of, floats)), "a partial sum may round")


def require_specified(name, args, kwargs):
    require(name not in LOOSE_GRADIENTS or not args[0].requires_grad, "a gradient that is not exact")
    match name, args:
        case "to_copy", (source,):
            require_castable(source, kwargs.get("dtype") or source.dtype)
        case "copy", (destination, source, *_):
            require_castable(source, destination.dtype)
        case "cumprod", (x, dim):
            require(largest(magnitudes(x).clamp(min=1).log2().sum(dim)) <= math.log2(limit_of(x)), "a product rounds")
        case "frexp", (x,):
            require(x.isfinite().all(), "the exponent of infinity or NaN")
        case "sort", (x, *_) if x.is_floating_point():
            require(not (x.isnan() & x.signbit()).any(), "a radix sort tells NaNs apart by their sign")
        case "scatter", (x, dim, index, torch.Tensor()):
            require_once(integers(x).scatter_add(dim, index, integers(index) + 1))
        case "index_copy", (_, _, index, _):
            require_once(index.flatten().bincount())
        case "index_put" | "index_put_impl", (x, indices, values, *flags) if values.numel() > 1 and not any(flags[:1]):
            require_once(torch.ops.aten.index_put(integers(x), indices, torch.tensor(1), True))
        case "adaptive_avg_pool2d", (x, counts):
            for size, count in zip(x.shape[-2:], counts, strict=True):
                windows = {-(-(n + 1) * size // count) - n * size // count for n in range(count)}
                require(windows <= {1, 2, 4}, "an average that rounds")
        case "mean", (x, dims, *_):
            require(math.prod(x.shape[dim] for dim in dims) in (1, 2, 4, 8, 16), "an average that rounds")


def integers(like):
    return torch.zeros(like.shape, dtype=torch.int64)


def require_once(writes):
    require(largest(writes) <= 1, "two writes race for one element")


def require_castable(source, dtype):
    if source.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        wide, info = source.double(), torch.iinfo(dtype)
        require(((wide >= info.min) & (wide <= info.max)).all(), "a float that the integer type cannot hold")
