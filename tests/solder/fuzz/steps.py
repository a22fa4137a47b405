"""The families of operations. A step takes the builder and a value's name, adds lines, and names its result.

It need not check that its lines make sense, as the builder takes back what eager rejects.
"""

import torch

from tests.solder.fuzz.builder import DTYPES


def resized(shape, dim, *sizes):
    return [*shape[:dim], *sizes, *shape[dim + 1 :]]


def pointwise(b, a):
    c = b.pick() if b.chance(0.7) else b.operand([b.choose(size, size, 1) for size in b[a].shape])
    if b.chance(0.15):
        return b.let(f"{a}.masked_fill({b.condition(b[a].shape[b.dim(a) :])}, {b.choose(0, 1, 3)})")
    options = [f"{a} + {c}", f"{a} - {c} * 2", f"{a} * {c}", f"torch.maximum({a}, {c})", f"{a}.abs() + 1"]
    options += [f"torch.where({a} > {c}, {a}, 1 - {c})", f"{a}.to({b.choose(*DTYPES)})", f"{a} % 3", f"{a}.relu()"]
    return b.let(*options, f"{a} >= {c}", f"{a} ^ {c}", f"{a}.logical_not()")


def view(b, a):
    shape, dim, factor = b[a].shape, b.dim(a), b.choose(2, 3, 4)
    start = b.rng.randrange(shape[dim] or 1)
    return b.let(
        f"{a}.transpose({dim}, {b.dim(a)})",
        f"{a}[{':, ' * dim}{start}:{b.rng.randint(start + 1, shape[dim] + 1)}:{b.choose(1, 2, 3)}]",
        f"{a}.select({dim}, {start})",
        f"{a}.unflatten({dim}, ({factor}, -1))",
        f"{a}.flatten({dim})",
        f"{a}.reshape({factor}, -1)",
        f"{a}.reshape({a}.shape[::-1])",
        f"{a}.diagonal({b.choose(-1, 0, 1)}, {dim}, {b.dim(a)})",
        f"{a}.unsqueeze({dim}).expand({[-1] * dim + [factor] + [-1] * (len(shape) - dim)})",
        f"{a}.unfold({dim}, {factor}, {b.choose(1, 2)})",
    )


def pad(b, a, dim, before, after):
    return b.let(f"F.pad({a}, {[0, 0] * (b[a].dim() - 1 - dim) + [before, after]}, value={b.rng.randint(-2, 2)})")


def masked(b, a):
    """The operations whose loads have masks."""
    dim = b.dim(a)
    if b.chance(0.35):
        return pad(b, a, dim, b.rng.randint(-1, 3), b.rng.randint(0, 2))
    if b.chance(0.25):
        return b.let(f"F.pad({a}, {[b.rng.randint(-1, 2) for _ in range(2 * dim + 2)]}, value={b.rng.randint(-2, 2)})")
    other = b.operand(resized(b[a].shape, dim, b.choose(1, 3, b[a].shape[dim])))
    parts = [a, *b.rng.choices([a, other, other], k=b.choose(1, 1, 1, 2, 2, 9))]
    return b.let(f"torch.cat([{', '.join(b.rng.sample(parts, len(parts)))}], {dim})")


def movement(b, a):
    dim = b.dim(a)
    return b.let(
        f"F.pad({a}.float(), (1, 2), mode={b.choose('reflect', 'replicate', 'circular')!r})",
        f"{a}.flip({dim})",
        f"{a}.roll({b.rng.randint(-3, 3)}, {dim})",
        f"{a}.repeat({[b.choose(1, 2) for _ in b[a].shape]})",
        f"{a}.tril({b.choose(-1, 0, 1)})",
        f"F.interpolate({a}.float(), scale_factor={b.choose(0.5, 1.5, 2, 4)})",
    )


def diagonal(b, a):
    if b.chance(0.4):
        return b.let(f"{a}.diag_embed({b.choose(-1, 0, 2)}, {b.dim(a)}, -1)")
    where = (b.choose(-1, 0, 1), *b.rng.sample(range(b[a].dim()), 2))
    source = b.operand(b[a].diagonal(*where).shape, b[a].dtype)
    return b.let(f"{a}.diagonal_scatter({source}, {', '.join(map(str, where))})")


def pooling(b, a):
    a = b.cast(b.let(f"{a}[None]") if b[a].dim() == 2 else a, torch.float32)
    stride, padding, ceil = b.choose(1, 2), b.choose(0, 1), b.chance(0.5)
    counts = [max(b.choose(size // 2, size // 4, size - 1, 3), 1) for size in b[a].shape[-2:]]
    taps, dilation = b.choose(2, 3, 6), b.choose(1, 1, 2)
    if b.gradients and min(b[a].shape[-2:]) <= dilation:
        dilation = 1  # A window could miss every element, and eager's backward pass then writes out of bounds.
    window = f"{taps}, {stride}, {padding}, {dilation}, ceil_mode={ceil}"
    if b.chance(0.2):
        return b.choose(*b.let_pair(f"F.max_pool2d({a}, {window}, return_indices=True)"))
    return b.let(
        f"F.max_pool2d({a}, {window})",
        f"F.avg_pool2d({a} * 4, 2, {stride}, {padding}, {ceil}, {b.chance(0.5)})",
        f"F.avg_pool2d({a}, 3, {stride}, {padding}, {ceil}, divisor_override=1)",
        f"F.adaptive_avg_pool2d({a} * 16, {counts})",
        f"F.adaptive_max_pool2d({a}, {counts})",
    )


def reduction(b, a):
    dims, keep = b.rng.sample(range(b[a].dim()), b.dim(a) + 1), f"keepdim={b.chance(0.6)}"
    if b.chance(0.3):
        pairs = [f"{a}.{op}(dim={dims[0]}, {keep})" for op in ("max", "min", "aminmax")]
        return b.choose(*b.let_pair(*pairs, *pairs, f"{a}.aminmax()"))
    options = [f"{a}.{op}({dims}, {keep})" for op in ("sum", "sum", "amax", "amin")]
    options += [f"{a}.{op}({dims[0]}, {keep})" for op in ("argmax", "any")]
    return b.let(*options, f"{a} - {a}.amax({dims}, keepdim=True)")


def scan_call(b, dim):
    """Text that follows a tensor's name."""
    part = b.choose("values", "indices")
    calls = [f".cumsum({dim})"] * 3 + [f".clamp(-1, {b.choose(1, 2)}).cumprod({dim})"]
    return b.choose(*calls, f".cummax({dim}).{part}", f".cummin({dim}).{part}")


def scan(b, a):
    if b.chance(0.2):
        return b.choose(*b.let_pair(f"{a}.{b.choose('cummax', 'cummin')}({b.dim(a)})"))
    return b.let(a + scan_call(b, b.dim(a)))


def sort(b, a):
    dim = b.dim(a)
    if b.chance(0.6):
        return b.choose(*b.let_pair(f"{a}.sort(dim={dim}, descending={b.chance(0.5)}, stable=True)"))
    k = b.rng.randint(1, min(b[a].shape[dim], 9))
    return b.let(f"{a}.topk({k}, {dim}, {b.chance(0.5)}).values", f"{a}.kthvalue({k}, {dim}, {b.chance(0.5)}).values")


def frexp(b, a):
    return b.choose(*b.let_pair(f"torch.frexp({b.floating(a)})"))


def few(b):
    return b.choose(1, 2, 3, 5, 9)


def subscript(b, a):
    """Text for between brackets: index tensors that broadcast, with slices and Nones among them."""
    shape, rank = [few(b) for _ in range(b.choose(1, 1, 2))], b[a].dim()
    indexed, parts = b.rng.sample(range(rank), b.rng.randint(1, min(rank, 3))), []
    for dim in range(max(indexed) + 1):
        if b.chance(0.15):
            parts.append("None")
        own = [b.choose(size, size, 1) for size in shape[b.rng.randrange(len(shape)) :]]
        parts.append(b.index(own, a, dim, negative=True, narrow=True) if dim in indexed else b.choose(":", ":", "1:"))
    return ", ".join(parts)


def gather(b, a):
    shape, dim = b[a].shape, b.dim(a)
    match b.choose("gather", "gather", "best", "subscript", "subscript", "select", "take", "embedding"):
        case "gather":
            return b.let(f"{a}.gather({dim}, {b.index(resized(shape, dim, b.choose(few(b), shape[dim])), a, dim)})")
        case "best":
            keys = b.operand(shape)
            index = b.let(f"{keys}.argmax({dim}, keepdim=True)", f"{keys}.argsort(dim={dim}, stable=True)")
            return b.let(f"{a}.gather({dim}, {index})")
        case "subscript":
            return b.let(f"{a}[{subscript(b, a)}]")
        case "select":
            return b.let(f"{a}.index_select({dim}, {b.index([b.choose(few(b), shape[dim])], a, dim, narrow=True)})")
        case "take":
            return b.let(f"{a}.take({b.index([few(b), few(b)], b.let(f'{a}.flatten()'), 0, negative=True)})")
    table = a if len(shape) == 2 else b.let(f"{a}.reshape({a}.shape[0], -1)")
    return b.let(f"F.embedding({b.index([few(b), few(b)], table, 0, narrow=True)}, {table})")


def scatter_call(b, a):
    """(method, arguments). The method also has a form that works in place."""
    shape, dtype, dim = b[a].shape, b[a].dtype, b.dim(a)
    count = b.choose(few(b), shape[dim], shape[dim])
    along = ["scatter", "scatter_add", "scatter_reduce", "scatter_reduce"]
    method = b.choose(*along, "index_add", "index_copy", "index_fill", "index_put", "index_put")
    if method == "scatter" and b.chance(0.6):
        index = b.let(f"{b.operand(resized(shape, dim, min(count, shape[dim])))}.argsort(dim={dim}, stable=True)")
        return method, f"{dim}, {index}, {b.operand(shape, dtype)}"
    if method in along:
        index = b.index(resized([b.choose(size, size, size, min(size, 2)) for size in shape], dim, count), a, dim)
        source = "3" if method == "scatter" else b.operand(resized(shape, dim, count), dtype)
        arguments = f"{dim}, {index}, {source}"
        reduction = f"{b.choose('sum', 'amax', 'amin')!r}, include_self={b.chance(0.5)}"
        return method, f"{arguments}, {reduction}" if method == "scatter_reduce" else arguments
    if method == "index_fill":
        return method, f"{dim}, {b.index([few(b)], a, dim, negative=True)}, 2"
    if method == "index_put":
        accumulate = b.chance(0.6)
        first = b.index([count], a, 0, negative=True) if accumulate else b.distinct(a, 0)
        indices = [first, *(b.index(b[first].shape, a, later, negative=True) for later in range(1, dim + 1))]
        source = b.operand([*b[first].shape, *shape[dim + 1 :]][b.choose(0, 0, 1) :], dtype)
        return method, f"[{', '.join(indices)}], {source}, {accumulate}"
    index = b.distinct(a, dim) if method == "index_copy" else b.index([count], a, dim, narrow=True)
    alpha = b.choose(1, 1, 2)
    arguments = f"{dim}, {index}, {b.operand(resized(shape, dim, len(b[index])), dtype)}"
    return method, f"{arguments}, alpha={alpha}" if method == "index_add" else arguments


def scatter(b, a):
    return b.let("{}.{}({})".format(a, *scatter_call(b, a)))


def matmul(b, a):
    if b.chance(0.12):
        return integer_matmul(b, a)
    a = b.floating(a)
    (*batch, rows, depth), dtype, columns = b[a].shape, b[a].dtype, b.choose(1, 3, 8, 17, 40)
    if b.chance(0.25):
        c = b.cast(b.pick(), dtype)
        return b.let(f"{a} @ {c}.mT", f"{a}.mT @ {a}", f"{a} @ {c}")
    right = b.operand([*batch, depth, columns], dtype)
    if len(batch) < 2 and b.chance(0.6):
        bias = b.operand(b.choose([columns], [rows, 1], [*batch, rows, columns]), dtype)
        scales = f"beta={b.choose(0, 1, 2, -1)}, alpha={b.choose(1, 2, -3)}"
        return b.let(f"torch.{'baddbmm' if batch else 'addmm'}({bias}, {a}, {right}, {scales})")
    depth = b.choose(depth, few(b))
    second = f"{b.operand([*batch, rows, depth], dtype)} @ {b.operand([*batch, depth, columns], dtype)}"
    return b.let(f"{a} @ {right} + {second}")


def integer_matmul(b, a):
    left, columns = b.cast(a, torch.int8), few(b)
    rows, depth = b[left].shape
    if b.chance(0.8):  # CUDA takes only more than 16 rows, and other sizes that are multiples of 8.
        left, columns = b.let(f"F.pad({left}, [0, {-depth % 8}, 0, {max(17 - rows, 0)}]).contiguous()"), 8 * columns
    right = b.declare([columns, b[left].shape[1]], torch.int8)
    return b.let(f"torch._int_mm({left}, {right}.mT)" if b.chance(0.9) else f"{left} @ {right}.mT")


def update(b, a):
    # Operands are copies, because eager's result is undefined when one overlaps the destination.
    if b[a].requires_grad:
        a = b.let(f"{a}.clone()")
    match b.choose("scatter", "scatter", "subscript", "mask", "plain", "plain"):
        case "scatter":
            b.update("{}.{}_({})".format(a, *scatter_call(b, a)))
        case "subscript":
            place = f"{a}[{subscript(b, a)}]"
            b.update(f"{place} = 1", f"{place} = {b.pick()}.amax().to({b[a].dtype})")
        case "mask":
            mask = b.condition(b[a].shape[: b.dim(a) + 1])
            b.update(f"{a}[{mask}] = {b.choose(0, 2)}", f"{a}[{mask}] = 1", f"{a}.masked_fill_({mask}, 3)")
        case "plain":
            c, dim = b.pick(), b.dim(a)
            part = f"{a}[{', '.join(b.rng.choices([':', '0', '-1', '1:', ':-1:2'], k=dim + 1))}]"
            options = [f"{a}.copy_({c}.clone())", f"{a}.copy_({a}.flip({dim}))", f"{a}.clamp_(min=1)"]
            options += [f"{a}.copy_({a}{scan_call(b, dim)})", f"{a}.add_({a}.roll(1, {dim}))"]
            b.update(*options, f"{part}.neg_()", f"{part}.copy_({c}.amax())")
    return a
