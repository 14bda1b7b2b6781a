"""Accumulators: what a reduction keeps in registers, how a term enters, and what comes out.

A reduction over the vector index has a vector of partial results for each strand, and ends by
folding them. Any other has one accumulator, scalar or vector as its terms are.
"""

from __future__ import annotations

from functools import reduce

from autograd_compiler.ir.index import ZERO, Index, constant
from autograd_compiler.ir.ops import REDUCTIONS
from autograd_compiler.lower.arithmetic import lane_list, operate, real, select, spread
from autograd_compiler.lower.loops import (
    INTEGER,
    Assign,
    Integer,
    Kind,
    Number,
    Operation,
    Type,
    Value,
    Variable,
)
from autograd_compiler.lower.scope import Scope
from autograd_compiler.schedule.facts import LONGEST_SEARCH, SEARCHES


def combine(reduction: str, left: Value, right: Value) -> Value:
    op = REDUCTIONS[reduction].combine
    assert op
    if left.type.kind is Kind.WIDE:
        return Operation(op, (left, real(right)), left.type)
    return operate(op, left, right)


class Fold:
    """A `sum`, `prod`, `max` or `min`."""

    def __init__(self, scope: Scope, op: str, type: Type, across: bool) -> None:
        self.scope, self.op, self.across = scope, op, across
        self.identity = Number(REDUCTIONS[op].identity)
        start = spread(self.identity, type.lanes)
        strands = scope.tile.count(scope.tile.vector or "") // type.lanes if across else 1
        self.totals = [scope.declare(op, type, start) for _ in range(strands)]
        self.pending: dict[Variable, Value] = {}

    def add(self, strand: int, term: Value, position: Index) -> None:
        total = self.totals[strand]
        self.pending[total] = combine(self.op, self.pending.get(total, total), term)

    def commit(self) -> None:
        """Assigns what the terms since the last commit have made."""
        for variable, value in self.pending.items():
            self.scope.emit(Assign(variable, value))
        self.pending.clear()

    def result(self, op: str, start: Index) -> Value:
        return self._fold([*self.totals])

    def _fold(self, totals: list[Value]) -> Value:
        total = reduce(lambda left, right: combine(self.op, left, right), totals)
        return (
            Operation(f"fold_{self.op}", (total,), Type(Kind.REAL)) if self.across else real(total)
        )


class LongSum(Fold):
    """A vector sum whose accumulators are emptied now and then into others, before they grow."""

    def __init__(self, scope: Scope, op: str, type: Type, across: bool) -> None:
        super().__init__(scope, op, type, across)
        self.banked = [scope.declare("banked", type) for _ in self.totals]

    def bank(self) -> None:
        for total, banked in zip(self.totals, self.banked, strict=True):
            lost = Operation("rounded_away", (banked, total), total.type)
            rest = self.scope.declare("rest", total.type, lost)
            self.scope.emit(Assign(banked, operate("+", banked, total)))
            self.scope.emit(Assign(total, rest))

    def result(self, op: str, start: Index) -> Value:
        return self._fold(
            [operate("+", *pair) for pair in zip(self.banked, self.totals, strict=True)]
        )


class Search(Fold):
    """A `max` or `min`, and the position of its first occurrence, from the range's start."""

    def __init__(self, scope: Scope, op: str, type: Type, across: bool) -> None:
        super().__init__(scope, SEARCHES[op], type, across)
        self.type, self.has_nan = Type(Kind.INTEGER, type.lanes), scope.dtype != "int"
        self.places = [scope.declare("place", self.type) for _ in self.totals]

    def add(self, strand: int, term: Value, position: Index) -> None:
        total, place = self.totals[strand], self.places[strand]
        best, where = self.pending.get(total, total), self.pending.get(place, place)
        # Written so that the first NaN wins, and then stays.
        beaten = operate("!", operate("<=" if self.op == "max" else ">=", term, best))
        better = operate("&&", beaten, operate("==", best, best)) if self.has_nan else beaten
        here = spread(Integer(position), self.type.lanes)
        self.pending[place] = select(better, here, where)
        self.pending[total] = select(better, real(term), best)

    def result(self, op: str, start: Index) -> Value:
        best = super().result(op, start)
        if op == self.op:
            return best
        place: Value = self.places[0]
        if self.across:
            never = Integer(constant(LONGEST_SEARCH))
            candidates: list[Value] = []
            for total, first in zip(self.totals, self.places, strict=True):
                won = operate("==", total, best)
                won = operate("||", won, operate("!=", total, total)) if self.has_nan else won
                exact = Operation("+", (first, lane_list(range(self.type.lanes))), self.type)
                candidates.append(select(won, exact, never))
            place = reduce(lambda a, b: select(operate("<", a, b), a, b), candidates)
            place = Operation("fold_least", (place,), INTEGER)
        if start is ZERO:
            return place
        return Operation("+", (place, spread(Integer(start), place.type.lanes)), place.type)
