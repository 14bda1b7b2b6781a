"""How far honest rounding can move a result, found by trying it.

Every real value has a leading axis of samples. Sample 0 is the plain float64 value. The others add
to each operation an error of about the size that a kernel's own arithmetic makes there, so their
distance from sample 0 is the scale of a right kernel's error. Unlike a worst-case bound, that stays
tight through a long recurrence. A value that is exact, such as an input, has sample 0 alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

MARGIN = 24  # a right kernel is within this many times the samples' spread
_POOL = 1 << 18
_WORTH_PLANNING = 1 << 14  # products, past which einsum should look for a matrix product


class Rounding:
    def __init__(self, epsilon: float = 0.0, noisy_samples: int = 0, seed: int = 0) -> None:
        self.epsilon, self.samples = epsilon, 1 + noisy_samples
        self._position = seed * 7919

    def blur(self, value: Array, scale: Array | None = None) -> Array:
        """`value`, after one rounding at the size `scale`, which is its own unless given."""
        if self.samples == 1:
            return value
        blurred = np.empty((self.samples, *value.shape[1:]))
        blurred[:] = value
        # An infinite value stays infinite, where infinite noise would make it NaN.
        size = np.minimum(np.abs(value[:1]) if scale is None else scale, 1e300) * self.epsilon
        blurred[1:] += self._noise(blurred[1:].shape) * size
        return blurred

    def blur_sum(self, total: Array, mass: Array, count: Array | int) -> Array:
        """`total`, as a sum of `count` terms whose magnitudes add up to `mass`."""
        # Terms of one sign make partial sums large, and each addition rounds at that size.
        drift = np.minimum(np.sqrt(count), 32) / 4
        return self.blur(total, mass + drift * np.abs(total[:1]))

    def contract(self, factors: Sequence[Array], grid: Shape, kept: Shape) -> Array:
        """The factors' product, summed along each axis of `grid` where `kept` has extent 1."""
        summed = _summed_axes(grid, kept)
        if not summed and len(factors) == 1:
            return factors[0]
        total = _sum_of_products(factors, grid, summed)
        if self.samples == 1:
            return total
        count = prod(grid[axis] for axis in summed)
        return self.blur_sum(total, mass_of(factors, grid, kept), count)

    def _noise(self, shape: Shape) -> Array:
        count = prod(shape)
        self._position = (self._position * 1103515245 + 12345) % _POOL
        noise = _noise_pool()[self._position : self._position + min(count, _POOL - 1)]
        return (noise if count < _POOL else np.resize(noise, count)).reshape(shape)


class Accumulator:
    """A flat tensor that terms are added into, at any offsets."""

    def __init__(self, size: int, rounding: Rounding) -> None:
        self.rounding = rounding
        self.total = np.zeros((rounding.samples, size))
        self.mass, self.count = np.zeros((2, 1, size))

    def add(self, offsets: Array, terms: Array, mass: Array) -> None:
        """`mass` is each term's magnitude or, where it is itself a sum, its own terms' total."""
        shape = np.broadcast_shapes(offsets.shape[1:], terms.shape[1:])
        places = np.broadcast_to(offsets[0], shape).ravel()
        rows = np.broadcast_to(terms, (len(self.total), *shape)).reshape(len(self.total), -1)
        for total, row in zip(self.total, rows, strict=True):
            np.add.at(total, places, row)
        if len(self.total) > 1:
            np.add.at(self.mass[0], places, np.broadcast_to(mass[0], shape).ravel())
            np.add.at(self.count[0], places, 1.0)

    def at(self, offsets: Array | slice) -> Array:
        parts = (part[:, offsets] for part in (self.total, self.mass, self.count))
        return self.rounding.blur_sum(*parts)


def mass_of(factors: Sequence[Array], grid: Shape, kept: Shape) -> Array:
    """The total magnitude of the terms that `Rounding.contract` adds."""
    magnitudes = [np.abs(factor[:1]) for factor in factors]
    return _sum_of_products(magnitudes, grid, _summed_axes(grid, kept))


def spread(value: Array) -> Array:
    """The noisy samples' greatest distance from the plain value."""
    distances = np.abs(value[1:] - value[:1])
    return np.asarray(np.fmax.reduce(distances, axis=0, initial=0.0, keepdims=True))


def may_change_sign(gap: Array) -> Array:
    """Where a kernel's rounding could put `gap` on the other side of zero."""
    return np.asarray(np.abs(gap[:1]) < MARGIN * spread(gap))


@cache
def _noise_pool() -> Array:
    """Noise that is never near zero, so that one sample is enough to show one rounding."""
    draws = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * _POOL)
    return np.asarray(draws + np.copysign(0.5, draws))


def _summed_axes(grid: Shape, kept: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(grid) if extent != 1 and kept[axis] == 1]


def _sum_of_products(factors: Sequence[Array], grid: Shape, summed: list[int]) -> Array:
    shape = np.broadcast_shapes(*(factor.shape for factor in factors))
    repeats = prod(grid[axis] for axis in summed if shape[axis] == 1)
    if len(factors) == 1 or prod(shape) < _WORTH_PLANNING:
        terms = factors[0]
        for factor in factors[1:]:
            terms = terms * factor
        return np.asarray(terms.sum(axis=tuple(summed), keepdims=True) * repeats)
    operands: list[Any] = []
    for factor in factors:
        operands += [factor.squeeze(), [a for a, extent in enumerate(factor.shape) if extent != 1]]
    left = [axis for axis, extent in enumerate(shape) if extent != 1 and axis not in summed]
    total = np.einsum(*operands, left, optimize=("greedy", 1 << 24))
    kept = [1 if axis in summed else extent for axis, extent in enumerate(shape)]
    return np.asarray(np.reshape(total, kept) * repeats)
