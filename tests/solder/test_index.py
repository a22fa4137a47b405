"""The index algebra against brute force."""

import itertools
import math
import random

import pytest

from solder.ir.index import ONE, ZERO, Symbol, Var, as_index, nonnegative, product, ravel, recombine, unravel
from solder.ir.mask import ALWAYS, NEVER, ge_zero, in_bounds
from solder.ir.values import substitute
from tests.solder.evaluate import Machine
from tests.solder.fuzz.index_check import OPERATORS, failure, shrunk_case
from tests.solder.fuzz.index_trees import IndexCase, generate_case

N, M = Symbol("n", 2, math.inf, 5), Symbol("m", 2, math.inf, 3)


def var(name, size):
    return Var(as_index(size), name, False)


@pytest.mark.parametrize(("symbolic", "count"), [(False, 300), (True, 200)])
def test_simplification_bounds_proofs_and_masks_agree_with_brute_force(symbolic, count):
    for seed in range(count):
        case = generate_case(seed, symbolic)
        assert (kind := failure(case)) is None, f"seed {seed} gives {kind}; see fault({shrunk_case(case)})"


def test_a_wrong_simplification_is_found_and_shrunk_to_the_least_tree():
    def forgets_negatives(index, size):
        return index if nonnegative(size - 1 - index) else index % size

    planted = OPERATORS | {"%": forgets_negatives}
    cases = (generate_case(seed, symbolic=True) for seed in range(200))
    failing = (case for case in cases if len(repr(case.trees)) > 80 and failure(case, planted) == "a wrong value")
    shrunk = [shrunk_case(case, planted) for case in itertools.islice(failing, 3)]
    assert shrunk == [IndexCase(sizes=(1, 1, 1), trees=(("%", -1, 1),))] * 3


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 2, 2, 7), (N.index, M.index, 4), (6, N.index + 2, M.index)])
def test_reshaping_there_and_back_leaves_no_division(shape):
    shape = [as_index(size) for size in shape]
    flat = var("x", product(shape))
    assert recombine(ravel(unravel(flat.index, shape), shape)) is flat.index
    coordinates = tuple(var(f"i{dim}", size).index for dim, size in enumerate(shape))
    assert unravel(ravel(coordinates, shape), shape) == coordinates


def test_equal_indices_are_one_object():
    i, j = var("i", 10).index, var("j", 4).index
    assert (i + j) * 2 - j is j + i + i
    assert (4 * i + j) // 4 is i
    assert (4 * i + j) % 4 is j
    assert i // 2 // 3 is i // 6
    assert i - i is ZERO and i * 0 + 1 is ONE


def test_divisibility_is_proved_and_not_guessed():
    i = var("i", 10).index
    assert (32 * i + 16 * N.index).multiple_of(16)
    assert not (32 * i + 8).multiple_of(16)
    assert not N.index.multiple_of(N.hint)


def test_substitution_is_simultaneous():
    i, j = var("i", 5), var("j", 5)
    assert substitute([5 * i.index + j.index], {i: j.index, j: i.index}) == (5 * j.index + i.index,)


def test_a_mask_goes_only_when_bounds_prove_it_needless():
    for size, offset, length in itertools.product(range(2, 6), range(-6, 7), range(1, 6)):
        i = var("i", size)
        mask = in_bounds(i.index + offset, as_index(length))
        want = [0 <= value + offset < length for value in range(size)]
        assert (mask is ALWAYS) == all(want)
        assert (mask is NEVER) == (not any(want))
        assert Machine({}).compute([mask], [i])[mask].expand(size).tolist() == want


def test_a_symbolic_mask_stays_even_if_the_example_size_would_allow_dropping_it():
    i = var("i", N.index).index
    assert ge_zero(N.hint - 1 - i) is not ALWAYS
    assert ge_zero(N.index - 1 - i) is ALWAYS


def test_quotients_of_sizes_are_ordered():
    n = N.index
    assert nonnegative(n - (n + 1) // 2 - 1) and nonnegative((n + 1) // 2 - n // 2)
    assert not nonnegative(n - (n + 1) // 2 - 2) and not nonnegative(n // 2 - (n + 1) // 2)


def test_proofs_about_quotients_agree_with_brute_force():
    draw, proved = random.Random(0), 0
    for _ in range(1000):
        slope, constant = draw.randint(-1, 2), draw.randint(-4, 4)
        terms = [(draw.choice([-2, -1, 1, 3]), draw.randint(-3, 3), draw.randint(2, 5)) for _ in range(2)]

        def value(n, slope=slope, constant=constant, terms=terms):
            return sum(((n + shift) // divisor * factor for factor, shift, divisor in terms), n * slope + constant)

        if nonnegative(value(N.index)):
            assert all(value(n) >= 0 for n in range(2, 200))
            proved += 1
    assert proved > 200
