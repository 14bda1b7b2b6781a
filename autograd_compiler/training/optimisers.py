"""Optimisers. Each is a kernel that updates one flattened parameter, as PyTorch's namesake does."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from numbers import Real

from autograd_compiler.errors import ArgumentError


@dataclass
class Optimiser:
    """`text` reads the gradient `g[i]` and the scalars in `settings`, and assigns `p[i]`.

    Any other tensor that it reads and then assigns is state: each parameter has its own, which
    starts at zero. `settings` may be changed between steps.
    """

    text: str
    settings: dict[str, float]


def sgd(rate: float) -> Optimiser:
    return _optimiser("p[i] = p[i] - rate * g[i];", rate=rate)


def momentum(rate: float, beta: float = 0.9) -> Optimiser:
    text = """
        velocity[i] = beta * velocity[i] + g[i];
        p[i] = p[i] - rate * velocity[i];
    """
    return _optimiser(text, rate=rate, beta=_fraction("beta", beta))


def nesterov(rate: float, beta: float = 0.9) -> Optimiser:
    text = """
        velocity[i] = beta * velocity[i] + g[i];
        p[i] = p[i] - rate * (g[i] + beta * velocity[i]);
    """
    return _optimiser(text, rate=rate, beta=_fraction("beta", beta))


def adagrad(rate: float = 1e-2, epsilon: float = 1e-10) -> Optimiser:
    text = """
        squares[i] = squares[i] + g[i] * g[i];
        p[i] = p[i] - rate * g[i] / (sqrt(squares[i]) + epsilon);
    """
    return _optimiser(text, rate=rate, epsilon=epsilon)


def adam(
    rate: float = 1e-3, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
) -> Optimiser:
    # The settings are 1 - beta, since float32 keeps only four digits of 1 - 0.999. For the same
    # reason 1 - beta**steps is spelt with expm1 and log1p.
    text = """
        steps = steps + 1;
        first_bias = -expm1(steps * log1p(-decay1));
        second_bias = -expm1(steps * log1p(-decay2));
        step_size = rate / first_bias;
        unbias = rsqrt(second_bias);
        first[i] = first[i] + decay1 * (g[i] - first[i]);
        second[i] = second[i] + decay2 * (g[i] * g[i] - second[i]);
        p[i] = p[i] - step_size * first[i] / (sqrt(second[i]) * unbias + epsilon);
    """
    decay1, decay2 = 1 - _fraction("beta1", beta1), 1 - _fraction("beta2", beta2)
    return _optimiser(text, rate=rate, decay1=decay1, decay2=decay2, epsilon=epsilon)


def _optimiser(text: str, **settings: float) -> Optimiser:
    for name, value in settings.items():
        if not (isinstance(value, Real) and 0 <= value < inf):
            raise ArgumentError(f"`{name}` must be finite and not negative, but is {value!r}")
    return Optimiser(text, settings)


def _fraction(name: str, value: float) -> float:
    if not (isinstance(value, Real) and 0 <= value < 1):
        raise ArgumentError(f"`{name}` must be at least 0 and below 1, but is {value!r}")
    return value
