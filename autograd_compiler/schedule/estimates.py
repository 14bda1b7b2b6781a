"""Typical values of integer expressions, for a cost model that needs numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges
from autograd_compiler.ir.index import Index

FROM_DATA = 16  # a guess at an integer that is read at run time
JUMP = 1 << 20  # and at how far it moves from one point to the next


@dataclass(frozen=True)
class Estimates:
    sizes: Mapping[str, int]
    ranges: Ranges

    def __call__(self, index: Index, upper: bool = True) -> int:
        """The largest value, or the smallest."""
        return index.offset + sum(n * self._atom(a, upper == (n > 0)) for a, n in index.terms)

    def slope(self, index: Index, name: str) -> float:
        """How far the value moves for a step of the index."""
        return sum(abs(n) * self._slope(a, name) for a, n in index.terms if name in a.free)

    def _atom(self, atom: ix.Atom, upper: bool) -> int:
        match atom:
            case ix.Size(name):
                return self.sizes[name]
            case ix.Var(name):
                axis = self.ranges[name]
                return self(axis.stop - 1 if upper else axis.start, upper)
            case ix.Quotient(dividend, divisor):
                return self(dividend, upper) // max(1, self(divisor))
            case ix.Remainder(_, extent) | ix.Checked(_, extent):
                return self(extent) - 1 if upper else 0
            case ix.Product(factors):
                return prod(self._atom(factor, upper) for factor in factors)
            case ix.Extreme(op, left, right):
                return (min if op == "min" else max)(self(left, upper), self(right, upper))
        return FROM_DATA if upper else 0

    def _slope(self, atom: ix.Atom, name: str) -> float:
        match atom:
            case ix.Quotient(dividend, divisor):
                return (self.slope(dividend, name) or 1) / max(1, self(divisor))
            case ix.Remainder(inner, _) | ix.Checked(inner, _):
                return self.slope(inner, name) or 1
            case ix.Product(factors):
                return abs(prod(self._atom(f, True) for f in factors if name not in f.free))
            case ix.Extreme(_, left, right):
                return max(self.slope(left, name), self.slope(right, name))
        return JUMP if isinstance(atom, ix.Lookup) else 1
