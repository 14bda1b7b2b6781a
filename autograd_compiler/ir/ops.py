"""Every scalar operation and every reduction, a row each.

A derivative rule takes a small change `g`, the result `y` and the arguments, and gives `g` times
the slope in each argument (None for slope 0). A scalar's slope is its own transpose, so forward
and reverse mode share the rules. A rule that gives `select(c, x, 0)` adds nothing where `c` fails,
not even a NaN.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from autograd_compiler.ir.expr import Const, Expr, IndexValue, Read, all_of, apply, equal, select

Slopes = tuple[Expr | None, ...]


@dataclass(frozen=True)
class Op:
    arity: int
    cost: int  # in additions, roughly, once vectorised
    meaning: Callable[..., Any]  # on float64 scalars; call it through `fold`
    derivative: Callable[..., Slopes] | None = None  # None: slope 0 in every argument
    condition: bool = False  # whether the result is a truth value


def _power(g: Expr, y: Expr, a: Expr, b: Expr) -> Slopes:
    if isinstance(b, Const):
        if b.value in (0, 1):
            return g if b.value else None, None
        return g * b * (a if b.value == 2 else apply("**", a, b.value - 1)), None
    if isinstance(b, IndexValue):  # the exponent stays a whole number, which is cheaper
        slope = g * b * apply("**", a, IndexValue(b.index - 1))
        return select(equal(b.index, 0), 0, slope), None
    # At a == 0 the formulas give 0 * inf, but x**0 and 0**b are flat.
    away_from_zero = apply("!=", a, 0)
    sloped = apply("||", away_from_zero, apply("!=", b, 0))
    in_base = select(sloped, g * b * apply("**", a, b - 1), 0)
    return in_base, select(away_from_zero, g * y * apply("log", a), 0)


def _abs(g: Expr, y: Expr, x: Expr) -> Slopes:
    return (g * select(apply(">", x, 0), 1, select(apply("<", x, 0), -1, 0)),)


def _relu(g: Expr, y: Expr, x: Expr) -> Slopes:
    # Testing a stored result saves keeping the argument as well.
    return (select(apply(">", y if isinstance(y, Read) else x, 0), g, 0),)


def _greater(g: Expr, a: Expr, b: Expr) -> Expr:
    """`g` where `a > b`, and half of it at a tie."""
    return select(apply(">=", a, b), g * select(apply(">", a, b), 1, 0.5), 0)


def _clamp(g: Expr, y: Expr, x: Expr, low: Expr, high: Expr) -> Slopes:
    inside = all_of([apply("<=", low, x), apply("<=", x, high)])
    below = all_of([apply("<", x, low), apply("<=", low, high)])
    above = apply("||", apply(">", x, high), apply(">", low, high))
    return select(inside, g, 0), select(below, g, 0), select(above, g, 0)


def _atan2(g: Expr, y: Expr, a: Expr, b: Expr) -> Slopes:
    # a*a + b*b overflows long before the slopes do, so both are scaled to at most 1 first.
    scale = apply("stop_gradient", apply("max", apply("abs", a), apply("abs", b)))
    a, b = a / scale, b / scale
    return g * (b / (a * a + b * b)) / scale, -(g * (a / (a * a + b * b)) / scale)


def _erf(g: Expr, y: Expr, x: Expr) -> Slopes:
    return (g * (2 / math.sqrt(math.pi)) * apply("exp", -(x * x)),)


OPS: dict[str, Op] = {
    "+": Op(2, 1, np.add, lambda g, y, a, b: (g, g)),
    "-": Op(2, 1, np.subtract, lambda g, y, a, b: (g, -g)),
    "*": Op(2, 1, np.multiply, lambda g, y, a, b: (g * b, g * a)),
    "/": Op(2, 6, np.divide, lambda g, y, a, b: (g / b, -(g * y / b))),  # never b*b: it overflows
    "//": Op(2, 12, np.floor_divide),
    "%": Op(2, 12, np.mod, lambda g, y, a, b: (g, -(g * apply("//", a, b)))),
    "**": Op(2, 60, pow, _power),
    "neg": Op(1, 1, np.negative, lambda g, y, x: (-g,)),
    "truncating_divide": Op(2, 12, lambda a, b: np.trunc(a / b)),  # what `/` means on int data
    "exp": Op(1, 14, np.exp, lambda g, y, x: (g * y,)),
    "log": Op(1, 20, np.log, lambda g, y, x: (g / x,)),
    "log1p": Op(1, 26, np.log1p, lambda g, y, x: (g / (1 + x),)),
    "expm1": Op(1, 20, np.expm1, lambda g, y, x: (g * apply("exp", x),)),  # y + 1 would cancel
    "sqrt": Op(1, 8, np.sqrt, lambda g, y, x: (g * 0.5 / y,)),
    "rsqrt": Op(1, 14, lambda x: 1 / np.sqrt(x), lambda g, y, x: (g * -0.5 * y * y * y,)),
    "sin": Op(1, 30, np.sin, lambda g, y, x: (g * apply("cos", x),)),
    "cos": Op(1, 30, np.cos, lambda g, y, x: (-(g * apply("sin", x)),)),
    "tanh": Op(1, 26, np.tanh, lambda g, y, x: (g * (1 - y * y),)),
    "sigmoid": Op(1, 22, lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: (g * y * (1 - y),)),
    "erf": Op(1, 36, math.erf, _erf),
    "abs": Op(1, 1, np.abs, _abs),
    "relu": Op(1, 1, lambda x: 0 if x < 0 else x, _relu),
    "floor": Op(1, 1, np.floor),
    "min": Op(2, 2, np.minimum, lambda g, y, a, b: (_greater(g, b, a), _greater(g, a, b))),
    "max": Op(2, 2, np.maximum, lambda g, y, a, b: (_greater(g, a, b), _greater(g, b, a))),
    "clamp": Op(3, 4, lambda x, low, high: np.minimum(np.maximum(x, low), high), _clamp),
    "atan2": Op(2, 60, np.arctan2, _atan2),
    "select": Op(3, 1, np.where, lambda g, y, c, a, b: (None, select(c, g, 0), select(c, 0, g))),
    "stop_gradient": Op(1, 0, np.positive),
    "<": Op(2, 1, np.less, condition=True),
    "<=": Op(2, 1, np.less_equal, condition=True),
    ">": Op(2, 1, np.greater, condition=True),
    ">=": Op(2, 1, np.greater_equal, condition=True),
    "==": Op(2, 1, np.equal, condition=True),
    "!=": Op(2, 1, np.not_equal, condition=True),
    "&&": Op(2, 1, np.logical_and, condition=True),
    "||": Op(2, 1, np.logical_or, condition=True),
    "!": Op(1, 1, np.logical_not, condition=True),
}


def fold(op: str, *values: float) -> float:
    """The operation on constants, in float64. It never raises, and a truth value is 0 or 1."""
    with np.errstate(all="ignore"):
        return float(OPS[op].meaning(*map(np.float64, values)))


@dataclass(frozen=True)
class Reduction:
    identity: float
    combine: str | None  # the scalar operation that it folds with, if it is that simple


REDUCTIONS: dict[str, Reduction] = {
    "sum": Reduction(0.0, "+"),
    "prod": Reduction(1.0, "*"),
    "max": Reduction(-inf, "max"),
    "min": Reduction(inf, "min"),
    "logsumexp": Reduction(-inf, None),
    "argmax": Reduction(-inf, None),
    "argmin": Reduction(inf, None),
}
