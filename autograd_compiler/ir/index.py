"""Integer expressions (subscripts, extents, bounds) in a normal form.

An `Index` is a constant plus integer multiples of atoms. Build one with `var`, `size`, `constant`
and the arithmetic operators, never from atoms by hand, and equal sums come out as the same node:

    (16*i + j) // 16   is   i + j//16
    4*(i//4) + i%4     is   i
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from math import gcd
from typing import TYPE_CHECKING

from autograd_compiler.ir.node import Node

if TYPE_CHECKING:
    from autograd_compiler.ir.expr import Expr


class Atom(Node):
    """An integer that is not a sum or a multiple."""

    @cached_property
    def order(self) -> tuple[int, str]:
        return 2, self.digest

    @cached_property
    def alone(self) -> Index:
        return Index(((self, 1),), 0)


class Var(Atom):
    """An index: it runs over an axis."""

    name: str

    @cached_property
    def order(self) -> tuple[int, str]:
        return 0, self.name

    @cached_property
    def free(self) -> frozenset[str]:
        return frozenset((self.name,))


class Size(Atom):
    """A size that is fixed for one call. It is never negative."""

    name: str

    @cached_property
    def order(self) -> tuple[int, str]:
        return 1, self.name


class Quotient(Atom):
    """Division that floors."""

    dividend: Index
    divisor: Index


class Remainder(Atom):
    """What is left by `Quotient`: it has the divisor's sign."""

    dividend: Index
    divisor: Index


class Product(Atom):
    factors: tuple[Atom, ...]


class Extreme(Atom):
    op: str  # "min" or "max"
    left: Index
    right: Index


class Lookup(Atom):
    """An integer that comes from data: the floor of a value, such as a read of `ids[n]`."""

    value: Expr


class Checked(Atom):
    """`index`, which must lie in `0:extent` wherever it is evaluated, or the call fails.

    It marks a subscript that no proof covers. Being part of the subscript, the check follows it
    into the gradient's scatter.
    """

    index: Index
    extent: Index


class Index(Node):
    terms: tuple[tuple[Atom, int], ...]
    offset: int

    @property
    def value(self) -> int | None:
        """The number, if this is a constant."""
        return None if self.terms else self.offset

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing more."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and self.offset == 0:
            return self.terms[0][0]
        return None

    @property
    def bare(self) -> str | None:
        """The name, if this is a bare index."""
        atom = self.atom
        return atom.name if isinstance(atom, Var) else None

    def coefficient(self, name: str) -> int:
        """The multiple of the index `name`, not counting its uses inside other atoms."""
        return next((n for a, n in self.terms if isinstance(a, Var) and a.name == name), 0)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        if self.terms and other.terms:
            return combine(self.terms + other.terms, self.offset + other.offset)
        return Index(self.terms or other.terms, self.offset + other.offset)

    __radd__ = __add__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int) or not other.terms:
            by = other if isinstance(other, int) else other.offset
            return Index(tuple((atom, n * by) for atom, n in self.terms if by), self.offset * by)
        terms = [(atom, n * other.offset) for atom, n in self.terms]
        terms += [(atom, n * self.offset) for atom, n in other.terms]
        terms += [(_product(a, b), m * n) for a, m in self.terms for b, n in other.terms]
        return combine(terms, self.offset * other.offset)

    __rmul__ = __mul__

    def __floordiv__(self, other: Index | int) -> Index:
        return divmod(self, other)[0]

    def __mod__(self, other: Index | int) -> Index:
        return divmod(self, other)[1]

    def __divmod__(self, other: Index | int) -> tuple[Index, Index]:
        divisor = as_index(other)
        if divisor.value is not None and divisor.value < 0:
            quotient, remainder = divmod(-self, -divisor)
            return quotient, -remainder
        whole = _exact_part(self, divisor)
        rest = self - whole * divisor
        if _is_proper(rest, divisor):
            return whole, rest
        by = divisor.value
        if by and (common := gcd(by, *(n for _, n in rest.terms))) > 1:
            quotient, remainder = divmod(rest // common, by // common)
            return whole + quotient, remainder * common + rest.offset % common
        inner = rest.atom
        if by and isinstance(inner, Quotient) and (inner.divisor.value or 0) > 0:
            return whole + inner.dividend // (inner.divisor * by), Remainder(rest, divisor).alone
        return whole + Quotient(rest, divisor).alone, Remainder(rest, divisor).alone


def constant(value: int) -> Index:
    return Index((), int(value))


def var(name: str) -> Index:
    return Var(name).alone


def size(name: str) -> Index:
    return Size(name).alone


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else constant(value)


ZERO, ONE = constant(0), constant(1)


def extreme(op: str, left: Index | int, right: Index | int) -> Index:
    left, right = as_index(left), as_index(right)
    gap = (left - right).value
    if gap is not None:
        return left if (gap <= 0) == (op == "min") else right
    if (not left.terms, left.digest) > (not right.terms, right.digest):
        left, right = right, left
    return Extreme(op, left, right).alone


def minimum(left: Index | int, right: Index | int) -> Index:
    return extreme("min", left, right)


def maximum(left: Index | int, right: Index | int) -> Index:
    return extreme("max", left, right)


def checked(index: Index, extent: Index) -> Index:
    if index.value is not None and extent.value is not None and 0 <= index.value < extent.value:
        return index
    return Checked(index, extent).alone


def is_linear(index: Index) -> bool:
    return all(isinstance(atom, Var | Size) for atom, _ in index.terms)


def product(factors: Iterable[Index]) -> Index:
    result = ONE
    for factor in factors:
        result *= factor
    return result


def combine(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    """The normal form of a sum of multiples."""
    total: dict[Atom, int] = {}
    for atom, n in terms:
        total[atom] = total.get(atom, 0) + n
    for atom, n in total.items():
        if n and isinstance(atom, Remainder) and (divisor := atom.divisor.value):
            quotient = (atom.dividend // divisor).atom
            if quotient and total.get(quotient) == n * divisor:  # k*(e//k) + e%k is e
                others = [term for term in total.items() if term[0] not in (atom, quotient)]
                return combine(others, offset) + atom.dividend * n
    kept = sorted((term for term in total.items() if term[1]), key=lambda term: term[0].order)
    return Index(tuple(kept), offset)


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def _product(left: Atom, right: Atom) -> Atom:
    return Product(tuple(sorted(factors_of(left) + factors_of(right), key=lambda a: a.order)))


def _is_proper(dividend: Index, divisor: Index) -> bool:
    """Whether `dividend` is plainly in `0:divisor`."""
    inner = dividend.atom
    if isinstance(inner, Remainder):
        return 0 < (inner.divisor.value or 0) <= (divisor.value or 0)
    return dividend.value is not None and 0 <= dividend.value < (divisor.value or 0)


def _exact_part(dividend: Index, divisor: Index) -> Index:
    """As much of the quotient as can be read off term by term."""
    if by := divisor.value:
        # Coefficients round towards zero, so that `(h - r) // 2` stays as it was written.
        multiples = [(atom, abs(n) // by * (1 if n > 0 else -1)) for atom, n in dividend.terms]
        return combine(multiples, dividend.offset // by)
    whole = ZERO
    for atom, n in dividend.terms:
        others = list(factors_of(atom))
        if divisor.atom in others:
            others.remove(divisor.terms[0][0])
            whole += product(factor.alone for factor in others) * n
    return whole
