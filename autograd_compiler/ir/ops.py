"""Every scalar operation and every reduction, a row each."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Op:
    arity: int
    cost: int  # in additions, roughly, once vectorised
    condition: bool = False  # whether the result is a truth value


OPS: dict[str, Op] = {
    "+": Op(2, 1),
    "-": Op(2, 1),
    "*": Op(2, 1),
    "/": Op(2, 6),
    "//": Op(2, 12),
    "%": Op(2, 12),
    "**": Op(2, 60),
    "neg": Op(1, 1),
    "truncating_divide": Op(2, 12),  # what `/` means on int data
    "exp": Op(1, 14),
    "log": Op(1, 20),
    "log1p": Op(1, 26),
    "expm1": Op(1, 20),
    "sqrt": Op(1, 8),
    "rsqrt": Op(1, 14),
    "sin": Op(1, 30),
    "cos": Op(1, 30),
    "tanh": Op(1, 26),
    "sigmoid": Op(1, 22),
    "erf": Op(1, 36),
    "abs": Op(1, 1),
    "relu": Op(1, 1),
    "floor": Op(1, 1),
    "min": Op(2, 2),
    "max": Op(2, 2),
    "clamp": Op(3, 4),
    "atan2": Op(2, 60),
    "select": Op(3, 1),
    "stop_gradient": Op(1, 0),
    "<": Op(2, 1, condition=True),
    "<=": Op(2, 1, condition=True),
    ">": Op(2, 1, condition=True),
    ">=": Op(2, 1, condition=True),
    "==": Op(2, 1, condition=True),
    "!=": Op(2, 1, condition=True),
    "&&": Op(2, 1, condition=True),
    "||": Op(2, 1, condition=True),
    "!": Op(1, 1, condition=True),
}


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
