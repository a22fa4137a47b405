"""Steps at which torch's tracing differs from eager, or leaves the compiler to get it right."""

import re

import torch

from tests.solder.fuzz.exactness import require

# Where a program has one of these, that `aot_eager` fails too is no excuse.
MARKS = re.compile(r"accumulate\(|from_dlpack")
# The errors of eager that depend on values alone, so that tracing does not raise them.
REFUSALS = re.compile(r"without overflow|non-zero size|numel\(\) == 0")


def size_arithmetic(b, a):
    n = f"{a}.shape[{b.dim(a)}]"
    huge = b.choose(f"{n} * 6364136223846793005", f"({n} + 9) ** 23", f"3 ** ({n} % 7 + 40)", f"-{n} * 2**62 - 1")
    small = b.choose(f"({huge}) % 7", f"({huge}) // 2**61 % 5", f"({huge}) * 3 // ({huge})")
    return b.let(f"{a} + {small}", f"{a}.roll({small}, {b.dim(a)})", f"{a}[{small} % 2 :] * 2", f"{a} < {small}")


def with_large_scalar(b, a):
    """An expression, which eager may refuse."""
    s = b.choose(200, 300, -1, -300, 70000, 2**31 + 5, f"{a}.shape[0] + 254", f"{a}.shape[0] * 2**31")
    return b.choose(
        *(f"{a} {operator} ({s})" for operator in ("+", "*", "<", "==")),
        f"{a}.clamp(max={s})",
        f"{a}.masked_fill({a} > 0, {s})",
        f"torch.full_like({a}, {s})",
        f"torch.where({a} > 0, {a}, {s})",
        f"F.pad({a}, (1, 0), value={s})",
        f"{a}.add({a}, alpha={s})",
        f"F.hardshrink({a}.half(), {s})",
    )


def large_scalar(b, a):
    return b.let(with_large_scalar(b, a))


def likely_refused(b, a):
    if b.chance(0.6):
        return with_large_scalar(b, f"{a}.to({b.choose(torch.int8, torch.uint8, torch.float16)})")
    return f"{a}[{a} != {a}].int().{b.choose('max()', 'amin(0)', 'argmax()', 'min(0).values')}"


def custom_update(b, a):
    """The operator reads its second argument after it has written to its first, which may overlap that."""
    a = b.let(f"{a}.detach().clone()") if b[a].requires_grad or b.chance(0.2) else a
    dim = b.dim(a)
    first, second = (f"{a}[{':, ' * dim}{part}]" for part in b.choose((":", ":"), ("1:", ":-1"), ("0", "-1")))
    other = f"{b.pick()}.detach().amax().to({b[a].dtype})"
    b.update(*(f"torch.ops.solder_fuzz.accumulate({first}, {term})" for term in (second, other)))
    return a


def use_after_recorded_update(b, a):
    """An input gains a history, so `observe` asks for its gradient too."""
    require(b[a].requires_grad, "no history to gain")
    state = b.declare(b[a].shape, b[a].dtype)
    b.update(f"{state}.add_({a})", f"{state}[..., :1].sub_({a}[..., -1:])", f"{state}.copy_({a})")
    return b.let(f"{state} * 3", f"{state}.flip(0) + {a}")


def noise(b, a):
    """One draw a program, so that eager's seed is solder's."""
    require(not any("solder.seed" in line.code for line in b.lines), "a second draw")
    seed, order = f"torch.ops.solder.seed(device={a}.device)", b.rng.sample(range(b[a].dim()), b[a].dim())
    return b.let(f"{a} * torch.ops.solder.dropout_mask({seed}, {a}.shape, 0.5, {order})")


def mistraced_layout(b, a):
    c = b.operand([b.choose(size, size, 1) for size in b[a].shape])
    channels = f"{a}.new_ones({a}.shape[1], dtype=torch.float32)"
    return b.let(
        f"{a}.logical_or({c})",
        f"{a}.int() // ({c}.int().abs() + 1)",
        f"F.batch_norm({a}.float(), {channels} * 0, {channels} * 0, eps=0.25)",
        f"F.channel_shuffle({a}, 2)",
    )
