"""Initialisers: each takes a shape, and gives a function from a random generator to an array.

Weights are laid out as PyTorch's are: outputs, inputs, and then a filter's taps.
"""

from collections.abc import Callable
from math import prod, sqrt

import numpy as np
from numpy.typing import ArrayLike

from autograd_compiler.errors import ArgumentError
from autograd_compiler.runtime.arguments import as_count

Initialiser = Callable[[np.random.Generator], ArrayLike]


def constant(*shape: int, value: float) -> Initialiser:
    shape = _checked(shape)
    return lambda _: np.full(shape, value)


def zeros(*shape: int) -> Initialiser:
    return constant(*shape, value=0.0)


def normal(*shape: int, std: float = 1.0) -> Initialiser:
    shape = _checked(shape)
    return lambda random: random.normal(0.0, std, shape)


def uniform(*shape: int, bound: float = 1.0) -> Initialiser:
    shape = _checked(shape)
    return lambda random: random.uniform(-bound, bound, shape)


def glorot(*shape: int) -> Initialiser:
    """Keeps the variance of values and gradients through a linear or tanh layer."""
    return uniform(*shape, bound=sqrt(6 / sum(_fans(shape))))


def he(*shape: int) -> Initialiser:
    """Keeps the variance of values through a relu layer."""
    return normal(*shape, std=sqrt(2 / _fans(shape)[0]))


def _checked(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(as_count("each size, as in zeros(3, 4),", size) for size in shape)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many values feed each output, and how many each input feeds."""
    if len(shape) < 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise ArgumentError(
            f"{shape} is not the shape of a weight",
            hint="give outputs, inputs and any taps, as in glorot(10, 64); for a bias, zeros(10)",
        )
    outputs, inputs, *taps = shape
    return inputs * prod(taps), outputs * prod(taps)
