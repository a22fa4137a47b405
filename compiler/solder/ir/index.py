"""Integer index arithmetic in a normal form: a polynomial over atoms, each with known bounds.

Division and modulo round towards minus infinity, and every divisor is positive.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from solder.ir.node import Lookup, Node

Interval = tuple[float, float]
"""Inclusive bounds: integers, or infinite."""


class Atom(Node):
    """A factor of a term."""

    @property
    def bounds(self) -> Interval:
        raise NotImplementedError

    @property
    def order(self) -> tuple[int, str, int]:
        return 2, "", self.digest

    @property
    def hint(self) -> int:
        """A typical value of a size. Hints steer heuristics and never decide what is correct."""
        raise ValueError("only a size has a hint")

    def extreme(self, highest: bool) -> Index | None:
        """A bound in terms of sizes alone."""
        raise NotImplementedError

    @cached_property
    def index(self) -> Index:
        return Index((((self,), 1),))


class Symbol(Atom):
    """A size or other integer that is known only at run time."""

    name: str
    low: float
    high: float
    example: int

    @property
    def bounds(self) -> Interval:
        return self.low, self.high

    @property
    def order(self) -> tuple[int, str, int]:
        return 0, self.name, self.digest

    @property
    def hint(self) -> int:
        return self.example


class Bounded(Atom):
    """An atom in [0, size)."""

    size: Index

    @property
    def bounds(self) -> Interval:
        return 0, max(self.size.bounds[1] - 1, 0)

    def extreme(self, highest: bool) -> Index | None:
        return self.size - 1 if highest else ZERO


class Var(Bounded):
    """A loop variable: a parallel or a reduced axis of a kernel."""

    name: str
    is_reduced: bool

    @property
    def order(self) -> tuple[int, str, int]:
        return 1, self.name, self.digest

    def find_free(self) -> frozenset[Var]:
        return frozenset((self,))


class Mod(Bounded):
    """`dividend % size`"""

    dividend: Index
    child_fields = ("dividend", "size")

    @property
    def hint(self) -> int:
        return self.dividend.hint % max(self.size.hint, 1)

    def rebuild(self, new: Lookup) -> Index:
        return _mod(new(self.dividend), new(self.size))


class FloorDiv(Atom):
    dividend: Index
    divisor: Index
    child_fields = ("dividend", "divisor")

    @property
    def bounds(self) -> Interval:
        (low, high), (least, most) = self.dividend.bounds, self.divisor.bounds
        least = max(least, 1)
        return _floor(low, most if low >= 0 else least), _floor(high, least if high >= 0 else most)

    @property
    def hint(self) -> int:
        return self.dividend.hint // max(self.divisor.hint, 1)

    def extreme(self, highest: bool) -> Index | None:
        bound = _extreme(self.dividend, highest)
        return None if bound is None else bound // self.divisor

    def rebuild(self, new: Lookup) -> Index:
        return _floordiv(new(self.dividend), new(self.divisor))


def _floor(value: float, divisor: float) -> float:
    if math.isinf(value):
        return value
    if math.isinf(divisor):
        return -1 if value < 0 else 0
    return value // max(divisor, 1)


Monomial = tuple[Atom, ...]
Term = tuple[Monomial, int]


class Index(Node):
    """A sum of terms. Each term is a product of atoms (a monomial) and an integer factor."""

    terms: tuple[Term, ...]

    @cached_property
    def children(self) -> tuple[Atom, ...]:
        return tuple(atom for monomial, _ in self.terms for atom in monomial)

    def rebuild(self, new: Lookup) -> Index:
        def replaced(atom: Atom) -> Index:
            result: Atom | Index = new(atom)
            return result.index if isinstance(result, Atom) else result

        return recombine(total(product(map(replaced, monomial)) * factor for monomial, factor in self.terms))

    @cached_property
    def static(self) -> int | None:
        """The value, if it is a constant."""
        return None if self.children else sum(factor for _, factor in self.terms)

    @cached_property
    def hint(self) -> int:
        return sum(factor * math.prod(atom.hint for atom in monomial) for monomial, factor in self.terms)

    @cached_property
    def bounds(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms:
            ends: list[float] = [factor]
            for atom in monomial:
                ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @property
    def largest_magnitude(self) -> float:
        return max(map(abs, self.bounds))

    @property
    def uniform_part(self) -> Index:
        """The terms that contain no loop variable."""
        return _normal(term for term in self.terms if not any(atom.free for atom in term[0]))

    def coefficient(self, atom: Atom) -> Index:
        return _coefficient(self, atom)

    def multiple_of(self, divisor: Index | int) -> bool:
        return _split(self, as_index(divisor))[1] is ZERO

    def __add__(self, other: Index | int) -> Index:
        return _add(self, other)

    def __mul__(self, other: Index | int) -> Index:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Index | int) -> Index:
        return _floordiv(self, as_index(other))

    def __mod__(self, other: Index | int) -> Index:
        return _mod(self, as_index(other))


@lru_cache(maxsize=1 << 16)
def _add(index: Index, other: Index | int) -> Index:
    return _normal((*index.terms, *as_index(other).terms))


@lru_cache(maxsize=1 << 16)
def _multiply(index: Index, other: Index | int) -> Index:
    terms = []
    for left, left_factor in index.terms:
        for right, right_factor in as_index(other).terms:
            monomial = tuple(sorted(left + right, key=lambda atom: atom.order))
            terms.append((monomial, left_factor * right_factor))
    return _normal(terms)


@lru_cache(maxsize=1 << 16)
def _coefficient(index: Index, atom: Atom) -> Index:
    return _normal(
        (rest, factor) for monomial, factor in index.terms if (rest := _cancel(monomial, (atom,))) is not None
    )


def _normal(terms: Iterable[Term]) -> Index:
    """Like terms collected, highest degree first, so that the constant comes last."""
    factors: dict[Monomial, int] = defaultdict(int)
    for monomial, factor in terms:
        factors[monomial] += factor
    kept = [term for term in factors.items() if term[1]]
    return Index(tuple(sorted(kept, key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))))


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index((((), int(value)),) if value else ())


ZERO, ONE = as_index(0), as_index(1)
Shape = tuple[Index, ...]


def total(indices: Iterable[Index]) -> Index:
    return _total(tuple(indices))


@lru_cache(maxsize=1 << 16)
def _total(indices: tuple[Index, ...]) -> Index:
    return _normal(term for index in indices for term in index.terms)


def product(indices: Iterable[Index]) -> Index:
    return math.prod(indices, start=ONE)


def ceil_div(dividend: Index, divisor: Index | int) -> Index:
    return (dividend + divisor - 1) // divisor


def variable(name: str, size: Index, is_reduced: bool = False) -> Index:
    return ZERO if size is ONE else Var(size, name, is_reduced).index


def ravel(coordinates: Sequence[Index], shape: Sequence[Index]) -> Index:
    position = ZERO
    for coordinate, size in zip(coordinates, shape, strict=True):
        position = position * size + coordinate
    return position


def unravel(position: Index, shape: Sequence[Index]) -> Shape:
    """The row-major coordinates of a position that lies within `shape`."""
    quotients = [position // product(shape[dim + 1 :]) for dim in range(len(shape))]
    return tuple(quotient % shape[dim] if dim else quotient for dim, quotient in enumerate(quotients))


def delinearize(position: Index, axes: Sequence[Var]) -> Mapping[Var, Index]:
    """The value of each of `axes`, outermost first, at a row-major position in their joint range."""
    return dict(zip(axes, unravel(position, [axis.size for axis in axes]), strict=True))


def volume(axes: Iterable[Var]) -> Index:
    return product(axis.size for axis in axes)


# Proofs


@lru_cache(maxsize=1 << 16)
def nonnegative(index: Index) -> bool:
    """True only if the index is at least 0 for all values of its variables and symbols."""
    if index.bounds[0] >= 0:
        return True
    lowest = _extreme(index, highest=False)
    return lowest is not None and (_grows_from_zero(lowest) or _nonnegative_without_floor(lowest))


def _nonnegative_without_floor(sizes: Index) -> bool:
    """Multiplies a quotient out: `d * (x // d)` lies between `x - d + 1` and `x`."""
    for atom in sizes.children:
        if isinstance(atom, FloorDiv) and (d := atom.divisor.static) and (slope := sizes.coefficient(atom).static):
            multiple = atom.dividend - (d - 1 if slope > 0 else 0)
            # A multiple of d is nonnegative if it exceeds -d.
            return nonnegative((sizes - atom.index * slope) * d + multiple * slope + (d - 1))
    return False


def _grows_from_zero(lowest: Index) -> bool:
    if any(math.isinf(atom.bounds[0]) for atom in lowest.children):
        return False
    # Write each size as its lower bound plus something nonnegative. Nonnegative coefficients then prove the claim.
    shifted = total(
        product(atom.index + int(atom.bounds[0]) for atom in monomial) * factor for monomial, factor in lowest.terms
    )
    return all(factor >= 0 for _, factor in shifted.terms)


def within(index: Index, size: Index) -> bool:
    return nonnegative(index) and nonnegative(size - 1 - index)


def stride_along(address: Index, axis: Var) -> Index | None:
    """How far the address moves when the axis moves by one, if that is the same everywhere."""
    stride = address.coefficient(axis)
    return None if stride.free or axis in (address - stride * axis.index).free else stride


def _extreme(index: Index, highest: bool) -> Index | None:
    """A bound that is free of loop variables, if one can be found."""
    while atom := next((atom for atom in index.children if atom.free), None):
        slope = index.coefficient(atom)
        rising = nonnegative(slope)
        if atom in slope.children or not (rising or nonnegative(-slope)):
            return None
        bound = atom.extreme(highest == rising)
        if bound is None:
            return None
        index += slope * (bound - atom.index)
    return index


# Division


def _cancel(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """The quotient, if the division is exact."""
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _split(index: Index, divisor: Index) -> tuple[Index, Index]:
    """(q, r) with index = q * divisor + r, where q takes every term that it can."""
    if divisor is ZERO:
        return ZERO, index
    lead, lead_factor = divisor.terms[0]
    quotient = ZERO
    while step := [
        (rest, factor // lead_factor)
        for monomial, factor in index.terms
        if (rest := _cancel(monomial, lead)) is not None and factor % lead_factor == 0
    ]:
        quotient, index = quotient + _normal(step), index - _normal(step) * divisor
    if divisor.static and index.terms and not index.terms[-1][0]:
        carry = index.terms[-1][1] // divisor.static
        quotient, index = quotient + carry, index - divisor * carry
    return quotient, index


def _evident_quotient(index: Index, divisor: Index) -> Index | None:
    """The quotient, if bounds determine it with no division at run time."""
    guesses = [ZERO, as_index(-1)]
    if size := divisor.static:
        guesses.append(_normal((monomial, factor // size) for monomial, factor in index.terms))
    return next((guess for guess in guesses if within(index - guess * divisor, divisor)), None)


def _common_factor(index: Index, divisor: Index) -> tuple[Index, Index, Index] | None:
    """(g, a, b) with index = g * a + b, 0 <= b < g, and g a proper factor of the divisor."""
    content = math.gcd(*(factor for _, factor in divisor.terms))
    candidates = [
        _normal([(tuple(atom for atom in monomial if not atom.free), math.gcd(factor, content))])
        for monomial, factor in index.terms
    ]
    candidates += [index.coefficient(atom) for atom in index.children if atom.free]
    for factor in dict.fromkeys(candidates):
        if not factor.free and factor is not divisor and nonnegative(factor - 2) and divisor.multiple_of(factor):
            high, low = _split(index, factor)
            if within(low, factor):
                return factor, high, low
    return None


@lru_cache(maxsize=1 << 16)
def _floordiv(index: Index, divisor: Index) -> Index:
    quotient, rest = _split(index, divisor)
    if rest is ZERO:
        return quotient
    if (evident := _evident_quotient(rest, divisor)) is not None:
        return quotient + evident
    if common := _common_factor(rest, divisor):
        factor, high, _low = common
        return quotient + high // (divisor // factor)
    for atom in rest.children:
        if isinstance(atom, FloorDiv) and rest.coefficient(atom) is ONE:
            return quotient + (atom.dividend + (rest - atom.index) * atom.divisor) // (atom.divisor * divisor)
        if isinstance(atom, Mod) and rest is atom.index and atom.size.multiple_of(divisor):
            return quotient + atom.dividend // divisor % (atom.size // divisor)
    return quotient + FloorDiv(rest, divisor).index


@lru_cache(maxsize=1 << 16)
def _mod(index: Index, divisor: Index) -> Index:
    rest = _split(index, divisor)[1]
    if rest is ZERO:
        return ZERO
    if (evident := _evident_quotient(rest, divisor)) is not None:
        return rest - evident * divisor
    if common := _common_factor(rest, divisor):
        factor, high, low = common
        return factor * (high % (divisor // factor)) + low
    for atom in rest.children:
        if isinstance(atom, Mod) and (rest.coefficient(atom) * atom.size).multiple_of(divisor):
            return (rest + rest.coefficient(atom) * (atom.dividend - atom.index)) % divisor
    return Mod(divisor, rest).index


@lru_cache(maxsize=1 << 16)
def recombine(index: Index) -> Index:
    """Join digits that were split apart: `x // d * d + x % d` is `x`."""

    def divisions(of: Index) -> int:
        return len({atom for atom in of.children if isinstance(atom, Mod | FloorDiv)})

    if divisions(index) < 2:
        return index
    digits = [atom for atom in index.children if isinstance(atom, Mod)]
    for digit in digits:
        above = digit.dividend // digit.size
        spellings = [digit.dividend - digit.size * above]
        spellings += [
            digit.dividend % (digit.size * other.size) - digit.size * (above % other.size)
            for other in digits
            if other is not digit
        ]
        for spelling in spellings:
            joined = index + index.coefficient(digit) * (spelling - digit.index)
            if divisions(joined) < divisions(index):
                return recombine(joined)
    return index
