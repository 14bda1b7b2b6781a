"""Solves one integer equation for some of the indices that a sum runs over.

Take `2*p + r == h`, with `p in 0:P` and `r in 0:3`. The narrow `r` stays summed, and the wide `p`
is `(h-r)//2`, under the guards `(h-r)%2 == 0` and `0 <= (h-r)//2 < P`. Every step maps the old
solutions one to one onto the new, so the sum keeps its value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import gcd

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, bound, nonnegative
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import ZERO, Index
from autograd_compiler.ir.mutator import Mutator, Substitute
from autograd_compiler.ir.node import Node
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.passes.dataflow import reachable
from autograd_compiler.passes.guards import is_implied, ratio
from autograd_compiler.passes.solver.summation import SMALL_WINDOW

# Up to this stride a sum visits every tap and tests divisibility, which keeps its range constant.
# Beyond it, the sum steps straight to the taps that fit.
WIDEST_TESTED_STRIDE = 4


class _Unsolved(Exception):
    pass


class Solution:
    """`values` of the indices that were eliminated, the `axes` left to sum over, and `guards`.

    No unknown's range may use another unknown. New indices avoid the names that are `taken`.
    """

    def __init__(self, unknowns: Iterable[Axis], known: Ranges, taken: Iterable[str]) -> None:
        self.axes = {axis.name: axis for axis in unknowns}
        self.values: dict[str, Index] = {}
        self.guards: list[Expr] = []
        self._unknowns = set(self.axes)  # those of `axes` that may yet be solved for
        self._first = next(iter(self.axes))
        self._known = known
        self._taken = set(taken)
        self._quotients: set[str] = set()  # their ranges follow from the others', so need no guard
        self._equations: list[Index] = []  # each is `== 0`

    def _new_index(self, wanted: str, start: Index, stop: Index) -> str:
        name = fresh_name(wanted, self._taken)
        self._taken.add(name)
        self._unknowns.add(name)
        self.axes[name] = Axis(name, start, stop)
        return name

    def _eliminate(self, name: str, value: Index) -> None:
        axis = self.axes.pop(name)
        self._unknowns.remove(name)
        substitute = Substitute({name: value})
        self.values = {k: substitute.index(v) for k, v in self.values.items()} | {name: value}
        self.guards = [substitute.expr(guard) for guard in self.guards]
        self._equations = [substitute.index(gap) for gap in self._equations]
        if name not in self._quotients:
            self.guards += ex.within(value, axis.start, axis.stop)

    def _name_division(self, dividend: Index, divisor: Index) -> None:
        """Replaces `e//k` and `e%k` by new indices `u` and `t`, with `e == k*u + t`."""
        ranges = {**self._known, **self.axes}
        if divisor.free or not nonnegative(divisor, {}):
            raise _Unsolved
        if all(is_implied(side, [], ranges) for side in ex.within(dividend, 0, divisor)):
            return self._replace_division(dividend, divisor, ZERO, dividend)
        low, high = (bound(dividend, ranges, upper) for upper in (False, True))
        if not low or not high:
            raise _Unsolved
        start = ratio(low, divisor) or low // divisor
        quotient = self._new_index("u", start, ratio(high + 1, divisor) or high // divisor + 1)
        remainder = self._new_index("t", ZERO, divisor)
        self._quotients.add(quotient)
        self._replace_division(dividend, divisor, ix.var(quotient), ix.var(remainder))
        self._equations.append(dividend - divisor * ix.var(quotient) - ix.var(remainder))

    def _replace_division(
        self, dividend: Index, divisor: Index, quotient: Index, remainder: Index
    ) -> None:
        atoms = {
            ix.Quotient(dividend, divisor): quotient,
            ix.Remainder(dividend, divisor): remainder,
        }
        self._equations = list(map(ReplaceAtoms(atoms).index, self._equations))

    def _solve_linear(self, gap: Index) -> None:
        weights, rest = self._split(gap)
        while weights:
            narrowest_first = sorted(weights, key=lambda name: self._width(name, weights[name]))
            widest = narrowest_first[-1]
            if weights[widest].offset > 0:  # so that what is divided reads `h - r`, not `r - h`
                weights, rest = {name: -weight for name, weight in weights.items()}, -rest
            if all(weight.value for weight in weights.values()):
                common = gcd(*(weight.offset for weight in weights.values()))
                self.guards.append(ex.equal(rest % common, 0))
                weights = {name: weight // common for name, weight in weights.items()}
                rest //= common
            if digit := self._lowest_digit(narrowest_first, weights):
                weights, rest = self._solve_digit(*digit, weights, rest)
            elif weights[widest].value in (1, -1):
                sign = weights.pop(widest)
                others = sum((ix.var(name) * w for name, w in weights.items()), rest)
                return self._eliminate(widest, -others * sign)
            elif weights[widest].value:
                summed = narrowest_first[0]
                self._unknowns.remove(summed)
                rest += ix.var(summed) * weights.pop(summed)
            else:
                raise _Unsolved  # a stride that is known only at run time, and may be 0
        self.guards.append(ex.equal(rest, 0))

    def _lowest_digit(
        self, names: list[str], weights: dict[str, Index]
    ) -> tuple[str, Index] | None:
        """An index that is like `j` in `16*i + j`, and its base: the stride of all the others."""
        for name in names:
            others = [weights[other] for other in names if other != name]
            if weights[name].value not in (1, -1) or not others:
                continue
            bases = [base for weight in others for base in (weight, -weight)]
            if all(weight.value for weight in others):
                bases = [ix.constant(gcd(*(weight.offset for weight in others)))]
            for base in bases:
                if nonnegative(base, {}) and all(ratio(weight, base) for weight in others):
                    fits = nonnegative(base - self.axes[name].extent, self._known)
                    if fits or (base.value or 0) > WIDEST_TESTED_STRIDE and name != names[-1]:
                        return name, base
        return None

    def _solve_digit(
        self, name: str, base: Index, weights: dict[str, Index], rest: Index
    ) -> tuple[dict[str, Index], Index]:
        """`16*i + j == z` gives `j = z%16`, and leaves `i == z//16` to solve."""
        axis, sign = self.axes[name], weights.pop(name)
        quotient, digit = divmod(-rest * sign - axis.start, base)
        weights = {k: ratio(weight * sign, base) or ZERO for k, weight in weights.items()}
        self.guards.append(ex.at_least(base, 1))
        if not nonnegative(base - axis.extent, self._known):  # `j` is wider: it is `z%16 + 16*j2`
            carry = self._new_index(name, ZERO, (axis.extent + base - 1) // base)
            digit += base * ix.var(carry)
            weights[carry] = ix.ONE
        self._eliminate(name, axis.start + digit)
        return weights, -quotient

    def _split(self, gap: Index) -> tuple[dict[str, Index], Index]:
        """Each unknown's coefficient, and what is left."""
        weights: dict[str, Index] = {}
        rest = gap
        for atom, n in gap.terms:
            if atom.free.isdisjoint(self._unknowns):
                continue
            varying = [factor for factor in ix.factors_of(atom) if factor.free]
            if len(varying) != 1 or not isinstance(unknown := varying[0], ix.Var):
                raise _Unsolved
            weight = (
                ix.product(factor.alone for factor in ix.factors_of(atom) if not factor.free) * n
            )
            weights[unknown.name] = weights.get(unknown.name, ZERO) + weight
            rest -= atom.alone * n
        return weights, rest

    def _width(self, name: str, weight: Index) -> tuple[int, bool, int]:
        """Orders indices by how much a sum over each would cost.

        The first, usually the output's, counts by its span: a sum over the taps of `2*p + r` has
        work for only every second one. An open size is a guess; `H-R+1` is taken to exceed `R`.
        """
        extent, position = self.axes[name].extent, list(self.axes).index(name)
        stride = abs(weight.value or 1) if name == self._first else 1
        width = SMALL_WINDOW + 1 if extent.value is None else extent.value * stride
        return width, any(n < 0 for _, n in extent.terms), -position

    def solve(self, gap: Index) -> bool:
        """Solves `gap == 0`, and says whether it could."""
        self._equations.append(gap)
        try:
            while division := next(self._divisions(), None):
                self._name_division(division.dividend, division.divisor)
            while self._equations:
                simplest = min(self._equations, key=lambda gap: len(gap.free & self._unknowns))
                self._equations.remove(simplest)
                self._solve_linear(simplest)
        except _Unsolved:
            return False
        return True

    def _divisions(self) -> Iterator[ix.Quotient | ix.Remainder]:
        # Only through what uses an unknown: in `k == argmax[k](X[k//2])` the inner `k` is another.
        def parts(node: Node) -> list[Node]:
            return [child for child in node.children if child.free & self._unknowns]

        for node in reachable(list[Node](self._equations), parts):
            if isinstance(node, ix.Quotient | ix.Remainder):
                yield node


class ReplaceAtoms(Mutator):
    """Replaces atoms, except inside a reduction that gives one of their indices a new meaning."""

    def __init__(self, replacements: dict[ix.Atom, Index]) -> None:
        super().__init__()
        self.replacements = replacements
        self.names = {name for pair in replacements.items() for node in pair for name in node.free}

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        return self.replacements.get(atom) or super().rewrite_atom(atom)

    def rewrite_expr(self, node: Expr) -> Expr:
        if isinstance(node, ex.Reduce) and any(axis.name in self.names for axis in node.axes):
            return node
        return super().rewrite_expr(node)


class UseEquation(ReplaceAtoms):
    """Given `2*p+r == h`, writes `X[2*p+r+1]` as `X[h+1]` and not `X[2*((h-r)//2)+r+1]`."""

    def __init__(self, gap: Index, unknowns: set[str]) -> None:
        super().__init__({})
        self.gap, self.unknowns, self.names = gap, unknowns, set(gap.free)

    def index(self, node: Index) -> Index:
        if node.free & self.unknowns:
            for shorter in (node - self.gap, node + self.gap):
                if shorter.free.isdisjoint(self.unknowns):
                    return shorter
        return super().index(node)
