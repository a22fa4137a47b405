"""Checks what the index algebra makes of a case, and what it claims to prove, against plain integer arithmetic."""

import math
import operator

import torch

from solder.ir.index import Symbol, Var, as_index, nonnegative, product, ravel, recombine, unravel
from solder.ir.mask import ge_zero
from solder.ir.values import substitute
from tests.solder.evaluate import Machine
from tests.solder.fuzz.index_trees import AXES, simpler_cases
from tests.solder.fuzz.shrink import shrink

SYMBOLS = {"n": Symbol("n", 2, math.inf, 5), "m": Symbol("m", 2, math.inf, 3)}
SYMBOL_VALUES = [{"n": 2, "m": 2}, {"n": 5, "m": 3}, {"n": 3, "m": 7}]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


class Invalid(ValueError):
    """The case is outside what the algebra is defined for."""


def plain(tree, values, sizes=None):
    if not isinstance(tree, tuple):
        if isinstance(tree, str) and tree not in values:
            raise Invalid("a size depends on an axis")
        return values.get(tree, tree)
    op, first, *rest = tree
    if op == "substitute":
        if sizes is None:
            raise Invalid("a size depends on an axis")
        moved = {axis: plain(new, values, sizes) % sizes[axis] for axis, new in zip("ij", rest, strict=True)}
        return plain(first, values | moved, sizes)
    left = plain(first, values, sizes)
    if op in ("+", "-", "*"):
        return OPERATORS[op](left, plain(rest[0], values, sizes))
    shape = [plain_size(size, values) for size in rest]
    if op == "digit":
        return left // shape[2] % shape[1]
    return left % math.prod(shape) if op == "reshape" else OPERATORS[op](left, shape[0])


def plain_size(tree, values):
    size = plain(tree, {name: values[name] for name in SYMBOLS})
    if size < 1:
        raise Invalid("a size is not positive")
    return size


def algebraic(tree, atoms, operators):
    if not isinstance(tree, tuple):
        return atoms[tree].index if isinstance(tree, str) else as_index(tree)
    op, (first, *rest) = tree[0], [algebraic(operand, atoms, operators) for operand in tree[1:]]
    if op == "substitute":
        return substitute([first], {atoms[x]: new % atoms[x].size for x, new in zip("ij", rest, strict=True)})[0]
    if op in ("digit", "reshape"):
        coordinates = unravel(first % product(rest), rest)
        return coordinates[1] if op == "digit" else ravel(coordinates, rest)
    return operators[op](first, *rest)


def fault(case, operators=OPERATORS):
    """What is wrong, or None."""
    symbolic = any(repr(name) in repr(case) for name in SYMBOLS)
    truths = [(values, brute_force(case, values)) for values in SYMBOL_VALUES[: None if symbolic else 1]]
    sizes = [algebraic(size, SYMBOLS, OPERATORS) for size in case.sizes]
    axes = [Var(size, name, False) for name, size in zip(AXES, sizes, strict=True)]
    atoms = SYMBOLS | dict(zip(AXES, axes, strict=True))
    indices = [recombine(algebraic(tree, atoms, operators)) for tree in case.trees]
    mask = ge_zero(*indices)
    (mirrored,) = substitute([mask], {axes[0]: sizes[0] - 1 - axes[0].index})
    for values, wanted in truths:
        machine = Machine({SYMBOLS[name]: value for name, value in values.items()})
        got = machine.compute([*indices, mask, mirrored], axes)
        for index, want in zip(indices, wanted, strict=True):
            least, most = int(want.min()), int(want.max())
            if (got[index] != want).any():
                return "a wrong value"
            if index.bounds[0] > least or index.bounds[1] < most:
                return "wrong bounds"
            if any(map(nonnegative, (index - least - 1, index - least - 7, most - 1 - index))):
                return "a false proof"
        live = (torch.stack(wanted) >= 0).all(0)
        if (got[mask] != live).any() or (got[mirrored] != live.flip(0)).any():
            return "a wrong mask"
    return None


def brute_force(case, values):
    sizes = {axis: plain_size(size, values) for axis, size in zip(AXES, case.sizes, strict=True)}
    grid = torch.meshgrid(*map(torch.arange, sizes.values()), indexing="ij")
    points = values | dict(zip(AXES, grid, strict=True))
    return [plain(tree, points, sizes) + torch.zeros_like(grid[0]) for tree in case.trees]


def failure(case, operators=OPERATORS):
    """As `fault`, but an exception in the algebra is a failure too, so that it can be shrunk."""
    try:
        return fault(case, operators)
    except Invalid:
        raise
    except Exception as error:
        return type(error).__name__


def shrunk_case(case, operators=OPERATORS):
    kind = failure(case, operators)

    def still_fails(candidate):
        try:
            return failure(candidate, operators) == kind
        except Invalid:
            return False

    return shrink(case, simpler_cases, still_fails)
