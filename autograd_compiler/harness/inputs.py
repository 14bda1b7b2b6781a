"""Random inputs for a program, with those that subscripts read drawn in range."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, floor

import numpy as np

from autograd_compiler.harness.golden import NUMPY_TYPES
from autograd_compiler.harness.reference.rounding import Array
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, bound, ranges_of
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Program

Interval = tuple[float, float]
WHOLES = (-9.0, 9.0)
# The magnitudes of reals, in the order tried. Small ones tame a recurrence or an exponential, and
# those near 1 keep a long product from underflowing.
MAGNITUDES = ((0.0, 2.0), (0.0, 0.5), (0.8, 1.25), (0.0, 0.1))


class Source:
    """Draws tensors. Where `ranges` does not say, it chooses, and can be told to choose again."""

    def __init__(
        self, program: Program, sizes: Mapping[str, int], dtype: str, ranges: Mapping[str, Interval]
    ) -> None:
        self._sizes, self._dtype, self._given = sizes, dtype, ranges
        self._random = np.random.default_rng(0)
        self._spans = _subscript_spans(program, sizes)
        self._steering = _steering_inputs(program)
        extents = sorted(measure(e, sizes) for tensor in program.tensors for e in tensor.shape)
        self._typical_extent = extents[len(extents) // 2] if extents else 4
        self._faults, self._magnitudes = 0, list(MAGNITUDES)

    def after_fault(self) -> None:
        """The last draw put a subscript out of range, or divided by zero."""
        self._faults += 1

    def rescale(self) -> bool:
        """The last draw's results were unusable. Says whether other magnitudes are left to try."""
        self._magnitudes.pop(0)
        return bool(self._magnitudes)

    def draw(self, tensor: Tensor) -> Array:
        shape = tuple(measure(extent, self._sizes) for extent in tensor.shape)
        interval = self._given.get(tensor.name) or self._interval(tensor)
        if interval is None:
            signs = self._random.choice([-1.0, 1.0], shape)
            reals = signs * self._random.uniform(*self._magnitudes[0], shape)
            return np.asarray(reals, NUMPY_TYPES[self._dtype])
        low, high = interval
        if tensor.integer or self._dtype == "int":
            first = ceil(low)
            wholes = self._random.integers(first, max(first, floor(high)), shape, endpoint=True)
            return np.asarray(wholes, np.int64 if tensor.integer else np.int32)
        return np.asarray(self._random.uniform(low, high, shape), NUMPY_TYPES[self._dtype])

    def _interval(self, tensor: Tensor) -> Interval | None:
        """None leaves a tensor of reals free."""
        whole = tensor.integer or self._dtype == "int"
        if tensor.name in self._spans and self._faults < 2:
            first, last = self._spans[tensor.name]
            return first, last if whole else last + 0.99
        if tensor.integer:
            top = self._spans.get(tensor.name, (0, self._typical_extent))[1]
            # Odd tries leave out 0, which may be a divisor.
            return self._faults % 2, floor(max(top, 1) ** 0.6 ** (self._faults // 2))
        if whole:
            return (1, WHOLES[1] // ceil(self._faults / 2)) if self._faults else WHOLES
        if tensor.name in self._steering and self._faults:
            return 0.0, 0.99 / 2 ** (self._faults - 1)
        return None


def _subscript_spans(program: Program, sizes: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """For `X<N>[2*ids[n] + r]` with `r in 0:3`, that `ids` may run from 0 to `(N - 3) // 2`.

    Where the read is padded or otherwise guarded, the span goes one past each end, to test that.
    """
    inputs, spans = set(program.inputs), dict[str, tuple[int, int]]()
    for definition in program.definitions:
        nodes = list(walk(definition.body))
        ranges = ranges_of([*definition.axes, *(n for n in nodes if isinstance(n, ex.Axis))])
        limits = [(n.index, n.extent, 0) for n in nodes if isinstance(n, ix.Checked)]
        for read in definition.reads:
            limits += [(*pair, 1) for pair in zip(read.subscripts, read.tensor.shape, strict=True)]
        for index, extent, slack in limits:
            for atom, step in index.terms:
                match atom:
                    case ix.Lookup(ex.Read(tensor, _)) if tensor in inputs:
                        rest = _extremes(index - atom.alone * step, ranges, sizes)
                        room = (-rest[0], measure(extent, sizes) - 1 - rest[1])
                        low, high = sorted(end / step for end in room)
                        span = (ceil(low) - slack, floor(high) + slack)
                        old = spans.get(tensor.name, span)
                        spans[tensor.name] = (max(old[0], span[0]), min(old[1], span[1]))
    return spans


def _extremes(index: ix.Index, ranges: Ranges, sizes: Mapping[str, int]) -> list[int]:
    """The least and the greatest value, or 0 for one that depends on data."""
    ends = (bound(index, ranges, upper) for upper in (False, True))
    return [measure(end, sizes) if end and not end.free and not _reads(end) else 0 for end in ends]


def _steering_inputs(program: Program) -> set[str]:
    """The tensors whose values reach a subscript."""
    bodies = [definition.body for definition in program.definitions]
    names = _reads(*(node for node in walk(*bodies) if isinstance(node, ix.Checked)))
    for definition in reversed(list(program.definitions)):
        if definition.tensor.name in names:
            names |= _reads(definition.body)
    return names


def _reads(*roots: Node) -> set[str]:
    return {node.tensor.name for node in walk(*roots) if isinstance(node, ex.Read)}
