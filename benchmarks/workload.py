"""What a benchmark is made of, and the data that every contender gets for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]

LEARNING_RATE = 0.01


@dataclass(frozen=True)
class Workload:
    """One step is the kernel's output and, for a given gradient of that, those of its inputs.

    `shapes(size)` gives each input's shape and then the output's. The work is about linear in
    `size`. Inputs are standard normal, unless `ranges` bounds them or they are among `integers`.
    """

    name: str
    family: str
    kernel: str
    size: int
    shapes: Callable[[int], Shapes]
    multiply_adds: int = 0  # in a step, counting one for each term of a reduction or its gradients
    frozen: tuple[str, ...] = ()  # inputs that get no gradient
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    integers: Mapping[str, str] = field(default_factory=dict)  # each picks rows of that input
    dtype: str = "float32"
    trains: bool = False  # whether a step instead gives the loss and descends its gradient

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.shapes(self.size))[:-1]

    @property
    def wrt(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in (*self.frozen, *self.integers))

    @property
    def bytes(self) -> int:
        """Of all that a step must read or write."""
        shapes = self.shapes(self.size)
        twice = [*self.wrt, list(shapes)[-1]]
        return sum(prod(shapes[name]) for name in [*shapes, *twice]) * np.dtype(self.dtype).itemsize

    def data(self, scale: int = 1) -> tuple[dict[str, Array], Array]:
        """The inputs, and the output's gradient."""
        random = np.random.default_rng(0)
        arrays: dict[str, Array] = {}
        shapes = self.shapes(scale * self.size)
        for name, shape in shapes.items():
            if name in self.integers:
                arrays[name] = random.integers(shapes[self.integers[name]][0], size=shape)
            elif name in self.ranges:
                arrays[name] = random.uniform(*self.ranges[name], shape).astype(self.dtype)
            else:
                arrays[name] = random.standard_normal(shape, np.dtype(self.dtype))
        return arrays, arrays.popitem()[1]


def within(bound: float, names: str) -> dict[str, tuple[float, float]]:
    return dict.fromkeys(names.split(), (-bound, bound))
