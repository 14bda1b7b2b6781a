"""Evaluates expressions at a whole block of index values at once.

Each index has an array axis of its own, after the axis of samples. So in
`C[i,j] = sum[k](A[i,k] * B[k,j])`, the read of `A` has shape (samples, I, 1, K), and broadcasting
does the rest. Both branches of a `select` are computed. What would be a fault, such as a read out
of range, is only noted beside the value, and `select` drops the notes of the branch not taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from autograd_compiler.harness.reference.rounding import Array, Rounding, may_change_sign
from autograd_compiler.harness.reference.scalars import SCALARS, gap_to_whole
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.node import Node

BAD_INDEX, DIVISION_BY_ZERO, UNCHECKED_READ, NEAR_KINK = map(np.uint8, (1, 2, 4, 8))
_FAR = 2.0**53  # what a huge or undefined `int(…)` counts as


@dataclass
class Machine:
    """What stays the same through one run of a program."""

    sizes: Mapping[str, int]
    rounding: Rounding
    integer_data: bool
    fold: Callable[[Grid, ex.Reduce], Array]
    shapes: dict[Tensor, tuple[int, ...]] = field(default_factory=dict)
    tensors: dict[Tensor, Array] = field(default_factory=dict)  # each (samples, elements)


class Grid:
    """A block of index values, with every expression that has been evaluated on it."""

    def __init__(self, machine: Machine, rank: int) -> None:
        self.machine = machine
        self.unit = (1,) * (1 + rank)
        self.depth = 0  # the array axes in use
        self.indices: dict[str, Array] = {}
        self.values: dict[Node, Array] = {}  # operands come before what uses them
        self.notes: dict[Node, Array] = {}
        self.offsets: dict[ex.Read, Array] = {}
        self.saved: dict[ex.Reduce, list[Array]] = {}

    def inside(self, steps: Mapping[str, range]) -> Grid:
        """A grid that has these indices too, each along a new array axis."""
        inner = Grid(self.machine, len(self.unit) - 1)
        inner.depth, inner.indices = self.depth, dict(self.indices)
        for name, values in steps.items():
            inner.depth += 1
            shape = (*self.unit[: inner.depth], -1, *self.unit[inner.depth + 1 :])
            inner.indices[name] = np.arange(values.start, values.stop).reshape(shape)
        return inner

    def filled(self, number: float) -> Array:
        return np.array(number).reshape(self.unit)

    def real(self, node: Expr) -> Array:
        return self.value(node).astype(np.float64, copy=False)

    def value(self, node: Expr | Index | ix.Atom) -> Array:
        if node not in self.values:
            self.values[node] = self._real(node) if isinstance(node, Expr) else self._whole(node)
            if self.notes and not isinstance(node, ex.Reduce):
                self._inherit_notes(node)
        return self.values[node]

    def note(self, node: Node, where: Array, what: np.uint8 | Array) -> None:
        if where.any() and (notes := where * what).any():
            self.notes[node] = notes | self.notes.get(node, np.uint8(0))

    def flat(self, tensor: Tensor, subscripts: Sequence[Array]) -> Array:
        offsets = self.filled(0)
        for subscript, extent in zip(subscripts, self.machine.shapes[tensor], strict=True):
            offsets = offsets * extent + subscript
        return offsets

    def _inherit_notes(self, node: Node) -> None:
        for position, child in enumerate(node.children):
            if child in self.notes:
                evaluated = self.filled(True)
                if position and isinstance(node, ex.Apply) and node.op in ("select", "&&", "||"):
                    on_true = position == 1 and node.op != "||"
                    evaluated = (self.values[node.args[0]][:1] != 0) == on_true
                self.note(node, evaluated, self.notes[child])

    def _real(self, node: Expr) -> Array:
        match node:
            case ex.Read():
                return self._read(node)
            case ex.Apply():
                return self._apply(node)
            case ex.Const(number) if self.machine.integer_data:
                return np.trunc(self.filled(number))
            case ex.Const(number) if float(np.float32(number)) != number:
                return self.machine.rounding.blur(self.filled(number))
            case ex.Const(number):
                return self.filled(number)
            case ex.IndexValue(index):
                return self.value(index)
            case ex.Constraint(index, equality):
                return np.asarray(self.value(index) == 0 if equality else self.value(index) >= 0)
        assert isinstance(node, ex.Reduce), node
        return self.machine.fold(self, node)

    def _read(self, node: ex.Read) -> Array:
        data, subscripts = self.machine.tensors[node.tensor], []
        for index, extent in zip(node.subscripts, self.machine.shapes[node.tensor], strict=True):
            wanted = self.value(index)
            subscripts.append(np.minimum(np.maximum(wanted, 0), max(extent - 1, 0)))
            self.note(node, (subscripts[-1] != wanted) | (extent == 0), UNCHECKED_READ)
        if not data.size:
            return self.filled(0).astype(data.dtype)
        self.offsets[node] = self.flat(node.tensor, subscripts)
        return np.asarray(data.take(self.offsets[node][0], axis=1))

    def _apply(self, node: ex.Apply) -> Array:
        scalar, rounding = SCALARS[node.op], self.machine.rounding
        args = list(map(self.value, node.args))
        if node.op not in ("select", "&&", "||"):
            args = [arg.astype(np.float64, copy=False) for arg in args]
        result = scalar.value(*args)
        if self.machine.integer_data:
            if node.op in ("truncating_divide", "//", "%"):
                self.note(node, args[1] == 0, DIVISION_BY_ZERO)
            return np.trunc(result) if scalar.rounds else result
        if scalar.kinks and any(len(arg) > 1 for arg in args):
            for gap in scalar.kinks(*args):
                self.note(node, may_change_sign(gap), NEAR_KINK)
        if node.op in ("+", "-") and rounding.samples > 1:
            # Sums may be regrouped, so the error follows the terms, not what is left of them.
            return rounding.blur(result, np.abs(args[0][:1]) + np.abs(args[1][:1]))
        return rounding.blur(result) if scalar.rounds else result

    def _whole(self, node: Index | ix.Atom) -> Array:
        match node:
            case Index(((atom, 1),), 0):
                return self.value(atom)
            case Index(terms, offset):
                return sum((self.value(atom) * n for atom, n in terms), self.filled(offset))
            case ix.Var(name):
                return self.indices[name]
            case ix.Size(name):
                return self.filled(self.machine.sizes[name])
            case ix.Quotient(dividend, divisor) | ix.Remainder(dividend, divisor):
                self.note(node, self.value(divisor) == 0, DIVISION_BY_ZERO)
                divide = np.floor_divide if isinstance(node, ix.Quotient) else np.remainder
                return np.asarray(divide(self.value(dividend), self.value(divisor)))
            case ix.Product(factors):
                return reduce(np.multiply, map(self.value, factors))
            case ix.Extreme(op, left, right):
                pick = np.minimum if op == "min" else np.maximum
                return np.asarray(pick(self.value(left), self.value(right)))
            case ix.Checked(index, extent):
                wanted = self.value(index)
                self.note(node, (wanted < 0) | (wanted >= self.value(extent)), BAD_INDEX)
                return wanted
        assert isinstance(node, ix.Lookup), node
        value = self.value(node.value)
        if value.dtype.kind == "f":
            self.note(node, may_change_sign(gap_to_whole(value)), NEAR_KINK)
            value = np.minimum(np.fmax(np.floor(value[:1]), -_FAR), _FAR)
        return value.astype(np.int64)


def blocks(
    steps: Mapping[str, range], arrays: Sequence[tuple[int, frozenset[str]]], budget: int
) -> Iterator[dict[str, range]]:
    """Cuts the ranges into blocks, so that none of the arrays has more than `budget` elements.

    An array is given as its size so far, and the indices whose extents will multiply that.
    """
    widths = {name: len(values) for name, values in steps.items()}
    if 0 in widths.values():
        return
    for outer, names in arrays:
        own = [name for name in widths if name in names]
        while (points := prod(widths[name] for name in own)) > 1 and outer * points > budget:
            widest = max(own, key=widths.__getitem__)
            widths[widest] = (widths[widest] + 1) // 2
    cuts = [
        [values[start : start + widths[name]] for start in range(0, len(values), widths[name])]
        for name, values in steps.items()
    ]
    for block in product(*cuts):
        yield dict(zip(steps, block, strict=True))
