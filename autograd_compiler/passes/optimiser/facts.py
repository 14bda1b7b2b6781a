"""What is known of a value without running the program. Each fact holds unless the value is NaN."""

from __future__ import annotations

from math import inf, sqrt

from autograd_compiler.ir import bounds
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Const, Expr, IndexValue, Read, Reduce, Tensor
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.ir.program import Definition
from autograd_compiler.passes.terms import element_at, is_condition

TINY, HUGE = 1e-30, 1e30  # well inside float32's normal range, reciprocals included
MOST_OPENED = 4


class Facts:
    """Learns a program's definitions in order, so that a question never follows a long chain."""

    def __init__(self) -> None:
        self._definitions: dict[Tensor, Definition] = {}
        self._least: dict[Expr | Tensor, float] = {}
        self._invertible: set[Tensor] = set()

    def learn(self, definition: Definition) -> None:
        self._least[definition.tensor] = self.least(definition.body)
        if self.is_invertible(definition.body):
            self._invertible.add(definition.tensor)
        self._definitions[definition.tensor] = definition

    def least(self, value: Expr) -> float:
        """A lower bound."""
        if isinstance(value, Read):
            return self._least.get(value.tensor, -inf)
        if value not in self._least:
            self._least[value] = self._find_least(value)
        return self._least[value]

    def _find_least(self, value: Expr) -> float:
        match value:
            case Const(number):
                return number
            case IndexValue(index) if bounds.nonnegative(index, {}):
                return 0
            case Apply("exp" | "abs" | "relu" | "sigmoid", _):
                return 0
            case Apply("sqrt", (a,)):
                return sqrt(max(0, self.least(a)))
            case Apply("**", (_, Const(power))) if power % 2 == 0:
                return 0
            case Apply("*", (a, b)) if a is b or self.least(a) >= 0 and self.least(b) >= 0:
                return 0
            case Apply("/", (a, b)) if self.least(a) >= 0:
                # A divisor that is only "at least 0" may be -0, unless it is an integer.
                if self.least(b) > 0 or isinstance(b, IndexValue) and self.least(b) == 0:
                    return 0
            case Apply("+", (a, b)) if self.least(a) >= 0 and self.least(b) >= 0:
                return self.least(a) + self.least(b)
            case Apply("max", args):
                return max(map(self.least, args))
            case Apply("min", args):
                return min(map(self.least, args))
            case Apply("select", (_, then, otherwise)):
                return min(self.least(then), self.least(otherwise))
            case Reduce("sum", _, body) if self.least(body) >= 0:
                return 0
        return 0 if is_condition(value) else -inf

    def is_invertible(self, value: Expr) -> bool:
        """Whether `1/value` overflows only where the value is zero."""
        match value:
            case Const(number):
                return TINY < abs(number) < HUGE
            case Read(tensor, _):
                return tensor in self._invertible
            case IndexValue() | Apply("sqrt", _):
                return True
            case Reduce("sum", _, _) if self._has_unit_term(value):
                return True
        return self.least(value) >= TINY

    def is_positive(self, value: Expr) -> bool:
        total = self._opened(value)
        if isinstance(total, Reduce) and total.op == "sum" and self._has_unit_term(total):
            return True
        return self.least(value) > 0

    def is_shifted(self, exponent: Expr) -> bool:
        """Whether a maximum has been subtracted, as it is to keep `exp` from overflowing."""
        match self._opened(exponent):
            case Apply("-", (_, shift)):
                match self._opened(shift):
                    case Apply("select", (_, peak, Const())):  # the maximum, where it is finite
                        return _is_maximum(self._opened(peak))
                    case peak:
                        return _is_maximum(peak)
        return False

    def _has_unit_term(self, total: Reduce) -> bool:
        """Whether the terms are `exp(x - m)`, where `m` is the greatest `x`: one of them is 1."""
        match self._opened(total.body):
            case Apply("exp", (exponent,)):
                match self._opened(exponent):
                    case Apply("-", (term, shift)):
                        return _is_peak(self._opened(shift), term, total)
        return False

    def _opened(self, value: Expr) -> Expr:
        """What the value stands for, past any names and `stop_gradient`."""
        for _ in range(MOST_OPENED):
            match value:
                case Read(tensor, _) if tensor in self._definitions:
                    value = element_at(self._definitions[tensor], value)
                case Apply("stop_gradient", (inner,)):
                    value = inner
        return value


def _is_maximum(value: Expr) -> bool:
    return isinstance(value, Reduce | Apply) and value.op in ("max", "logsumexp")


def _is_peak(peak: Expr, term: Expr, total: Reduce) -> bool:
    if not isinstance(peak, Reduce) or peak.op != "max" or len(peak.axes) != len(total.axes):
        return False
    pairs = list(zip(peak.axes, total.axes, strict=True))
    return (
        all(ours.replace(name=theirs.name) is theirs for ours, theirs in pairs)
        and peak.free.isdisjoint(axis.name for axis in total.axes)
        and substitute(peak.body, {a.name: ix.var(b.name) for a, b in pairs}) is term
    )
