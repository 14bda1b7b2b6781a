"""Cheap reasoning about indices from their ranges. It may fail to prove a truth, never the reverse.

`sets` decides exactly, at a higher price.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import gcd

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import Atom, Index
from autograd_compiler.ir.mutator import Mutator

Ranges = Mapping[str, Axis]  # outermost first

_MOST_CASES = 8  # that one proof may split into


def ranges_of(axes: Iterable[Axis]) -> dict[str, Axis]:
    return {axis.name: axis for axis in axes}


def axes_behind(names: frozenset[str], ranges: Ranges) -> tuple[Axis, ...]:
    """The axes of these indices and of all that their ranges use, outermost first."""
    axes = []
    for axis in reversed(list(ranges.values())):
        if axis.name in names:
            axes.append(axis)
            names |= axis.free
    return tuple(reversed(axes))


def bound(index: Index, ranges: Ranges, upper: bool) -> Index | None:
    """An inclusive bound on `index` that uses none of the ranged indices, if one is found."""
    for name in reversed(list(ranges)):
        if name in index.free:
            total = _eliminate(index, ranges, name, upper)
            if total is None:
                return None
            index = total
    return index if index.free.isdisjoint(ranges) else None


def _eliminate(index: Index, ranges: Ranges, name: str, upper: bool) -> Index | None:
    """A bound on `index` that does not use the index `name`."""
    terms, offset = [], index.offset
    for atom, n in index.terms:
        part = (
            _atom_bound(atom, ranges, name, upper == (n > 0)) if name in atom.free else atom.alone
        )
        if part is None:
            return None
        terms += [(inner, m * n) for inner, m in part.terms]
        offset += part.offset * n
    return ix.combine(terms, offset)


def _atom_bound(atom: Atom, ranges: Ranges, name: str, upper: bool) -> Index | None:
    """A bound on an atom that does not use the index `name`."""
    axis = ranges[name]
    match atom:
        case ix.Var():
            return axis.stop - 1 if upper else axis.start
        case ix.Quotient(dividend, divisor) if (divisor.value or 0) > 0:
            inner = bound(dividend, {name: axis}, upper)
            return inner and inner // divisor
        case ix.Remainder(_, extent) | ix.Checked(_, extent) if not extent.free:
            if isinstance(atom, ix.Checked) or nonnegative(extent, {}):
                return extent - 1 if upper else ix.ZERO
        case ix.Extreme(op, left, right):
            sides = [side for s in (left, right) if (side := bound(s, {name: axis}, upper))]
            if len(sides) == 2:
                return ix.extreme(op, *sides)
            if sides and upper == (op == "min"):
                return sides[0]
        case ix.Product(factors) if all(nonnegative(f.alone, ranges) for f in factors):
            parts = [
                _atom_bound(f, ranges, name, upper) if name in f.free else f.alone for f in factors
            ]
            if all(parts):  # two loose lower bounds of -5 must not make one of 25
                sure = upper or all(nonnegative(part, ranges) for part in parts if part)
                return ix.product(part for part in parts if part) if sure else ix.ZERO
    return None


def nonnegative(index: Index, ranges: Ranges) -> bool:
    """Whether `index >= 0` is proved for every value of the indices and sizes."""
    return _nonnegative(index, axes_behind(index.free, ranges), _MOST_CASES)


@lru_cache(maxsize=1 << 14)
def _nonnegative(index: Index, axes: tuple[Axis, ...], cases: int) -> bool:
    if not axes:
        return _never_negative(index)
    name = axes[-1].name
    for atom, n in index.terms:
        # Each side apart, or `b` would take two values at once in `8*b + min(8, N - 8*b)`.
        if cases > 1 and isinstance(atom, ix.Extreme) and name in atom.free:
            sides = (index + (side - atom.alone) * n for side in (atom.left, atom.right))
            proofs = (_nonnegative(side, axes, cases // 2) for side in sides)
            return any(proofs) if (atom.op == "max") == (n > 0) else all(proofs)
    least = _eliminate(index, ranges_of(axes), name, upper=False) if name in index.free else index
    return least is not None and name not in least.free and _nonnegative(least, axes[:-1], cases)


@lru_cache(maxsize=1 << 14)
def _never_negative(index: Index, cases: int = 8 * _MOST_CASES) -> bool:
    for atom, n in index.terms if cases else ():
        rest = index - atom.alone * n
        match atom:
            case ix.Extreme(op, left, right):
                proofs = (_never_negative(rest + side * n, cases // 2) for side in (left, right))
                return any(proofs) if (op == "max") == (n > 0) else all(proofs)
            case ix.Quotient(dividend, divisor) if (by := divisor.value or 0) > 0:
                # The quotient times `by` is in `dividend - by + 1 : dividend + 1`.
                scaled = rest * by + (dividend - (by - 1) * (n > 0)) * n
                if _never_negative(scaled + by - 1, cases // 2):
                    return True
            case ix.Remainder(_, extent) | ix.Checked(_, extent) if n < 0:
                return _never_negative(extent) and _never_negative(rest + (extent - 1) * n, cases)
    return index.offset >= 0 and all(n > 0 and _is_natural(atom) for atom, n in index.terms)


def _is_natural(atom: Atom) -> bool:
    match atom:
        case ix.Product(factors):
            return all(_never_negative(factor.alone) for factor in factors)
        case ix.Quotient(dividend, divisor):
            return _never_negative(dividend) and _never_negative(divisor)
        case ix.Remainder(_, divisor):
            return _never_negative(divisor)
        case ix.Extreme(op, left, right):
            return (any if op == "max" else all)(map(_never_negative, (left, right)))
    return isinstance(atom, ix.Size | ix.Checked)


def in_range(index: Index, extent: Index, ranges: Ranges) -> bool:
    return nonnegative(index, ranges) and nonnegative(extent - 1 - index, ranges)


class Tighten(Mutator):
    """Folds what the ranges decide: for `j in 0:16`, `j//16` is 0 and `j < 20` holds."""

    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges

    def rewrite_atom(self, atom: Atom) -> Index:
        match atom:
            case ix.Quotient() | ix.Remainder():
                dividend, divisor = self.index(atom.dividend), self.index(atom.divisor)
                least = bound(dividend, self.ranges, upper=False)
                whole = least.offset // divisor.offset if least and divisor.value else 0
                if in_range(dividend - divisor * whole, divisor, self.ranges):
                    quotient = isinstance(atom, ix.Quotient)
                    return ix.constant(whole) if quotient else dividend - divisor * whole
                if split := self._in_steps(dividend, divisor.value or 0):
                    return split[isinstance(atom, ix.Remainder)]
            case ix.Extreme(op, left, right):
                left, right = self.index(left), self.index(right)
                for low, high in ((left, right), (right, left)):
                    if nonnegative(high - low, self.ranges):
                        return low if op == "min" else high
            case ix.Checked(index, extent) if in_range(self.index(index), extent, self.ranges):
                return self.index(index)
        return super().rewrite_atom(atom)

    def _in_steps(self, dividend: Index, divisor: int) -> tuple[Index, Index] | None:
        """Divides without the terms that never carry: for `j in 0:4`, `(4*i + j)//8` is `i//2`."""
        for step in sorted({gcd(divisor, n) for _, n in dividend.terms} - {1}, reverse=True):
            small = Index(tuple(t for t in dividend.terms if t[1] % step), dividend.offset % step)
            if divisor > 0 and in_range(small, ix.constant(step), self.ranges):
                quotient, remainder = divmod((dividend - small) // step, divisor // step)
                return quotient, remainder * step + small
        return None

    def rewrite_expr(self, node: Expr) -> Expr:
        if isinstance(node, ex.Reduce):
            inner, axes = self, []
            for axis in node.axes:
                axes.append(inner.axis(axis))
                inner = Tighten(_entering(inner.ranges, axes[-1]))
            return ex.Reduce(node.op, tuple(axes), inner.expr(node.body))
        node = super().rewrite_expr(node)
        if isinstance(node, ex.Constraint):
            gap, ranges = node.index, self.ranges
            if nonnegative(-gap - 1, ranges) or node.equality and nonnegative(gap - 1, ranges):
                return ex.FALSE
            if nonnegative(gap, ranges) and (not node.equality or nonnegative(-gap, ranges)):
                return ex.TRUE
        return node


def _entering(ranges: Ranges, axis: Axis) -> Ranges:
    """The ranges inside a reduction over `axis`, which may hide an outer index of its name."""
    kept = {name: a for name, a in ranges.items() if axis.name not in {name, *a.free}}
    return kept if axis.name in axis.free else kept | {axis.name: axis}
