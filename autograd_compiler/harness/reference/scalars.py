"""The value and the slopes of each scalar operation, on NumPy arrays.

This table repeats what `ir/ops.py` says, on purpose: an oracle that took its derivatives from the
compiler would agree with the compiler's mistakes. Every decision is taken on sample 0, so noise
never flips a branch. A row's `kinks` say instead where a kernel's rounding could flip one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autograd_compiler.harness.reference.rounding import Array


@dataclass(frozen=True)
class Scalar:
    value: Callable[..., Array]
    # By argument: a function of the result and the arguments, or None where no gradient flows.
    slopes: tuple[Callable[..., Array | float] | None, ...] = ()
    kinks: Callable[..., list[Array]] | None = None  # gaps that are zero at a kink or a jump
    rounds: bool = True


def gap_to_whole(x: Array) -> Array:
    return np.asarray(x - np.rint(x[:1]))


def _share(gap: Array) -> Array:
    """1 where `gap` is positive, and a half at a tie."""
    return np.asarray((gap[:1] > 0) + 0.5 * (gap[:1] == 0))


def _modulo(a: Array, b: Array) -> Array:
    whole, rest = np.divmod(a[:1], b[:1])
    return np.asarray(rest + np.nan_to_num((a - a[:1]) - whole * (b - b[:1])))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), float, x.size).reshape(x.shape)


def _comparison(compare: Callable[[Array, Array], Array]) -> Scalar:
    return Scalar(lambda a, b: compare(a[:1], b[:1]), kinks=lambda a, b: [a - b], rounds=False)


def _quotient_kinks(a: Array, b: Array) -> list[Array]:
    return [gap_to_whole(a / b)]


SCALARS: dict[str, Scalar] = {
    "+": Scalar(np.add, (lambda y, a, b: 1.0, lambda y, a, b: 1.0)),
    "-": Scalar(np.subtract, (lambda y, a, b: 1.0, lambda y, a, b: -1.0)),
    "*": Scalar(np.multiply, (lambda y, a, b: b, lambda y, a, b: a)),
    "/": Scalar(np.divide, (lambda y, a, b: 1 / b, lambda y, a, b: -y / b)),
    "//": Scalar(lambda a, b: a[:1] // b[:1], kinks=_quotient_kinks, rounds=False),
    "%": Scalar(_modulo, (lambda y, a, b: 1.0, lambda y, a, b: -(a[:1] // b[:1])), _quotient_kinks),
    "**": Scalar(
        np.power,
        (
            lambda y, a, b: np.where(b[:1] == 0, 0.0, b * a ** (b - 1)),
            lambda y, a, b: np.where(a[:1] == 0, 0.0, y * np.log(a)),
        ),
    ),
    "neg": Scalar(np.negative, (lambda y, x: -1.0,), rounds=False),
    "truncating_divide": Scalar(lambda a, b: np.trunc(a[:1] / b[:1]), rounds=False),
    "exp": Scalar(np.exp, (lambda y, x: y,)),
    "log": Scalar(np.log, (lambda y, x: 1 / x,)),
    "log1p": Scalar(np.log1p, (lambda y, x: 1 / (1 + x),)),
    "expm1": Scalar(np.expm1, (lambda y, x: y + 1,)),
    "sqrt": Scalar(np.sqrt, (lambda y, x: 0.5 / y,)),
    "rsqrt": Scalar(lambda x: 1 / np.sqrt(x), (lambda y, x: -0.5 * y / x,)),
    "sin": Scalar(np.sin, (lambda y, x: np.cos(x),)),
    "cos": Scalar(np.cos, (lambda y, x: -np.sin(x),)),
    "tanh": Scalar(np.tanh, (lambda y, x: 1 - y * y,)),
    "sigmoid": Scalar(lambda x: 1 / (1 + np.exp(-x)), (lambda y, x: y * (1 - y),)),
    "erf": Scalar(_erf, (lambda y, x: 2 / math.sqrt(math.pi) * np.exp(-x * x),)),
    "abs": Scalar(np.abs, (lambda y, x: np.sign(x[:1]),), lambda x: [x], rounds=False),
    "relu": Scalar(
        lambda x: np.maximum(x, 0), (lambda y, x: 1.0 * (x[:1] > 0),), lambda x: [x], rounds=False
    ),
    "floor": Scalar(lambda x: np.floor(x[:1]), kinks=lambda x: [gap_to_whole(x)], rounds=False),
    "min": Scalar(
        np.minimum,
        (lambda y, a, b: _share(b - a), lambda y, a, b: _share(a - b)),
        lambda a, b: [a - b],
        rounds=False,
    ),
    "max": Scalar(
        np.maximum,
        (lambda y, a, b: _share(a - b), lambda y, a, b: _share(b - a)),
        lambda a, b: [a - b],
        rounds=False,
    ),
    "clamp": Scalar(
        lambda x, low, high: np.minimum(np.maximum(x, low), high),
        (
            lambda y, x, low, high: ((low <= x) & (x <= high))[:1],
            lambda y, x, low, high: ((x < low) & (low <= high))[:1],
            lambda y, x, low, high: (high < np.maximum(x, low))[:1],
        ),
        lambda x, low, high: [x - low, np.maximum(x, low) - high],
        rounds=False,
    ),
    "atan2": Scalar(
        np.arctan2,
        (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
        lambda a, b: [np.where(b[:1] < 0, a, 1.0)],
    ),
    "select": Scalar(
        lambda test, a, b: np.asarray(np.where(test[:1], a, b)),
        (None, lambda y, test, a, b: test[:1] != 0, lambda y, test, a, b: test[:1] == 0),
        rounds=False,
    ),
    "stop_gradient": Scalar(lambda x: x, rounds=False),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "&&": Scalar(lambda a, b: np.logical_and(a[:1], b[:1]), rounds=False),
    "||": Scalar(lambda a, b: np.logical_or(a[:1], b[:1]), rounds=False),
    "!": Scalar(lambda a: np.logical_not(a[:1]), rounds=False),
}
