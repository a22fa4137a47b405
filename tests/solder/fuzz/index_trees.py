"""Index expressions as data: random ones, and the ones that are one edit simpler.

A tree is an integer, the name of an axis or a symbol, or a tuple of an operation and its operands.
"""

import random
from dataclasses import dataclass, replace

AXES, SYMBOLS = ("i", "j", "k"), ("n", "m")
STATIC_SIZES = [2, 3, 4, 6, 8, 12]
SYMBOLIC_SIZES = [2, 3, 4, "n", "m", ("*", "n", "m"), ("+", "n", 1), ("*", 2, "m"), ("-", "n", 1), ("//", "n", 2)]


@dataclass(frozen=True)
class IndexCase:
    sizes: tuple
    """Of the axes."""
    trees: tuple
    """Each is checked as an index, and together they are the conditions of a mask."""


def generate_case(seed, symbolic):
    rng, sizes = random.Random(seed), SYMBOLIC_SIZES if symbolic else STATIC_SIZES
    trees = [random_tree(rng, sizes, rng.randint(1, 6))]
    for _ in range(rng.choice([0, 0, 1, 2])):
        # Conditions that are near one another, or near opposites, are those that a mask simplifies.
        margin = rng.choice([rng.randint(-3, 3), rng.choice(sizes), rng.choice(AXES)])
        trees.append(rng.choice([("-", margin, trees[0]), ("+", trees[0], margin), random_tree(rng, sizes, 2)]))
    return IndexCase(tuple(rng.choices(sizes, k=len(AXES))), tuple(trees))


def random_tree(rng, sizes, depth):
    if depth == 0:
        return rng.choice(AXES)
    op = rng.choice(["+", "+", "-", "*", "//", "%"] * 3 + ["offset", "offset", "substitute", "digit", "reshape"])
    tree = random_tree(rng, sizes, depth - 1)
    match op:
        case "offset":
            return "+", tree, rng.randint(-13, 5)
        case "substitute":
            return op, tree, *(random_tree(rng, sizes, rng.randrange(min(depth, 3))) for _ in "ij")
        case "digit" | "reshape":
            return op, tree, *rng.choices(sizes, k=3)
        case "+" | "-" if rng.random() < 0.7:
            return op, tree, random_tree(rng, sizes, rng.randrange(depth))
    return op, tree, rng.choice(sizes)


def simpler_cases(case):
    if len(case.trees) > 1:
        yield from (replace(case, trees=case.trees[:n] + case.trees[n + 1 :]) for n in range(len(case.trees)))
    yield from (replace(case, trees=trees) for trees in with_one_simpler(case.trees))
    yield from (replace(case, sizes=sizes) for sizes in with_one_simpler(case.sizes))


def with_one_simpler(trees):
    for n, tree in enumerate(trees):
        yield from ((*trees[:n], simpler, *trees[n + 1 :]) for simpler in simpler_trees(tree))


def simpler_trees(tree):
    if isinstance(tree, int):
        yield from (n for n in (0, 1, -1, int(tree / 2), tree - 1, tree + 1) if abs(n) < abs(tree))
    elif isinstance(tree, str):
        names = AXES if tree in AXES else SYMBOLS
        yield from (0, 1, 2, 3, *names[: names.index(tree)])
    else:
        op, *operands = tree
        yield from (*operands, 0, 1, -1, "i")
        yield from ((op, *simpler) for simpler in with_one_simpler(operands))
