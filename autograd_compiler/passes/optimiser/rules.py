"""The table of local rewrites, and the matcher that applies it.

Each rule changes a result by rounding or by the sign of a zero at most, and keeps every NaN. So
`x*0`, `x - x`, `x/x` and `exp(log(x))` are not here. Each also keeps the derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import FALSE, NOUGHT, TRUE, Apply, Const, Expr, apply, select
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.ir.ops import OPS, fold
from autograd_compiler.passes.optimiser.facts import HUGE, TINY, Facts
from autograd_compiler.passes.terms import contains, is_positional, printed_length

COMMUTATIVE = ("+", "*", "min", "max")


class Hole(Expr):
    """In a pattern, any value. If `number`, any constant."""

    name: str
    number: bool = False


Filling = Mapping[Expr, Any]


@dataclass(frozen=True)
class Rule:
    pattern: Expr  # the operands of a commutative operation match in either order
    result: Expr
    when: Callable[[Filling, Facts], bool] = lambda filling, facts: True
    real: bool = False  # whether it is wrong on int data, where every function rounds


a, b, c, d = map(Hole, "abcd")
k, n = Hole("k", True), Hole("n", True)


def _function(op: str) -> Callable[..., Expr]:
    return lambda *args: apply(op, *args)


abs_, relu, floor, power = map(_function, ("abs", "relu", "floor", "**"))
sqrt, rsqrt = map(_function, ("sqrt", "rsqrt"))
min_, max_, not_, either, detached = map(_function, ("min", "max", "!", "||", "stop_gradient"))


def _multiplied(exponent: int) -> Expr:
    if exponent == 1:
        return a
    half = _multiplied(exponent // 2)
    return half * half * a if exponent % 2 else half * half


def _c_is_positional(filling: Filling, _: Facts) -> bool:
    return is_positional(filling[c])


def _a_is_not_negative(filling: Filling, facts: Facts) -> bool:
    return facts.least(filling[a]) >= 0


def _a_is_short(filling: Filling, _: Facts) -> bool:
    return printed_length(filling[a]) <= 64


def _k_is_negative(filling: Filling, _: Facts) -> bool:
    return bool(filling[k].value < 0)


def _k_times_n_is_exact_enough(filling: Filling, _: Facts) -> bool:
    return bool(TINY < abs(filling[k].value * filling[n].value) < 2**31)


def _c_checks_no_subscript(filling: Filling, _: Facts) -> bool:
    return not contains(filling[c], ix.Checked)


def _same_indices(filling: Filling, _: Facts) -> bool:
    return bool(filling[a].free == filling[b].free)


RULES = (
    # Identities.
    Rule(a + 0, a),
    Rule(a - 0, a),
    Rule(0 - a, -a),
    Rule(a * 1, a),
    Rule(a * -1, -a),
    Rule(a / 1, a),
    Rule(power(a, 1), a),
    Rule(a + a, 2 * a),
    Rule(k * (n * a), (k * n) * a, _k_times_n_is_exact_enough),
    Rule(detached(k), k),
    # Signs.
    Rule(a + -b, a - b),
    Rule(a - -b, a + b),
    Rule(a + k, a - -k, _k_is_negative),
    Rule(-a * -b, a * b),
    Rule(-a / -b, a / b),
    Rule(k * -a, -k * a),
    Rule(-(k * a), -k * a),
    # Involution and idempotence.
    Rule(apply("neg", -a), a),
    Rule(not_(not_(a)), a),
    Rule(abs_(abs_(a)), abs_(a)),
    Rule(abs_(relu(a)), relu(a)),
    Rule(abs_(-a), abs_(a)),
    Rule(relu(relu(a)), relu(a)),
    Rule(relu(abs_(a)), abs_(a)),
    Rule(floor(floor(a)), floor(a)),
    Rule(detached(detached(a)), detached(a)),
    Rule(min_(a, a), a),
    Rule(max_(a, a), a),
    # Pairs of factors. They need not be neighbours: see `regroup`.
    Rule(abs_(a) * abs_(b), abs_(a * b), _same_indices),
    Rule(sqrt(a) * sqrt(a), a, _a_is_not_negative, real=True),
    Rule(power(sqrt(a), 2), a, _a_is_not_negative, real=True),
    Rule((1 / a) * (1 / (a * b)), (1 / a) * ((1 / a) / b)),
    # Conditions.
    Rule(not_(TRUE), FALSE),
    Rule(not_(FALSE), TRUE),
    Rule(either(TRUE, a), TRUE),
    Rule(either(FALSE, a), a),
    Rule(either(a, FALSE), a),
    Rule(select(c, a, a), a, _c_checks_no_subscript),
    Rule(select(c, select(d, a, b), b), select(apply("&&", c, d), a, b)),
    Rule(select(c, a, 0) + select(c, b, 0), select(c, a + b, 0)),
    Rule(select(c, a, 0) - select(c, b, 0), select(c, a - b, 0)),
)

# These make a program faster but harder to read, so `simplify` leaves them out.
FASTER = (
    *(Rule(power(a, exponent), _multiplied(exponent), _a_is_short) for exponent in range(2, 9)),
    Rule(select(c, -a, a), a * select(c, -1, 1), _c_is_positional),
    Rule(select(c, a, -a), a * select(c, 1, -1), _c_is_positional),
    Rule(power(a, -1), 1 / a, real=True),
    Rule(power(a, -2), (1 / a) * (1 / a), _a_is_short, real=True),
)

# For a program that will not be differentiated again: `a*sqrt(a)` has no slope at 0.
_ROOTS = {0.25: sqrt(sqrt(a)), 0.5: sqrt(a), 0.75: sqrt(a) * sqrt(sqrt(a)), 1.5: a * sqrt(a)}
_INVERSE_ROOTS = {
    -0.25: rsqrt(sqrt(a)),
    -0.5: rsqrt(a),
    -0.75: rsqrt(a) * rsqrt(sqrt(a)),
    -1.5: rsqrt(a) * rsqrt(a) * rsqrt(a),
}
FINAL = (
    Rule(detached(a), a),
    *(
        Rule(power(a, exponent), roots, _a_is_short, real=True)
        for exponent, roots in (_ROOTS | _INVERSE_ROOTS).items()
    ),
)

_EXACT_ON_INTEGERS = ("+", "-", "*", "abs", "relu", "floor", "min", "max", "clamp")


def folded(op: str, numbers: list[float], integer_data: bool) -> Expr | None:
    """The operation's result, if it is the same to rounding in every data type."""
    if op == "neg":
        return Const(-numbers[0]) if numbers[0] else NOUGHT
    if op in ("//", "%") or integer_data and not (op in _EXACT_ON_INTEGERS or OPS[op].condition):
        return None
    result, largest = fold(op, *numbers), 2**31 if integer_data else HUGE
    if not all(x == 0 or TINY < abs(x) < largest for x in (*numbers, result)):
        return None
    return (TRUE if result else FALSE) if OPS[op].condition else Const(result)


class RuleSet:
    def __init__(self, rules: tuple[Rule, ...], integer_data: bool) -> None:
        self._by_op: dict[str, list[Rule]] = {}
        for rule in rules:
            if isinstance(rule.pattern, Apply) and not (integer_data and rule.real):
                self._by_op.setdefault(rule.pattern.op, []).append(rule)

    def apply(self, node: Apply, facts: Facts) -> Expr:
        """The result of the first rule that fits the node, or else the node."""
        for rule in self._by_op.get(node.op, ()):
            for filling in _fillings(rule.pattern, node, {}):
                if rule.when(filling, facts):
                    return Replace(filling).expr(rule.result)
        return node


def _fillings(pattern: Expr, node: Expr, filled: Filling) -> Iterator[Filling]:
    """Each way to fill the pattern's holes that makes it the node."""
    if isinstance(pattern, Hole):
        if filled.get(pattern, node) is node and (isinstance(node, Const) or not pattern.number):
            yield {**filled, pattern: node}
    elif not isinstance(pattern, Apply):
        if pattern is node:
            yield filled
    elif isinstance(node, Apply) and node.op == pattern.op:
        for args in (node.args, node.args[::-1]) if node.op in COMMUTATIVE else (node.args,):
            ways = [filled]
            for part, arg in zip(pattern.args, args, strict=True):
                ways = [way for before in ways for way in _fillings(part, arg, before)]
            yield from ways
