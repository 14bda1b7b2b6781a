"""One run of a program: its definitions in order, and then, if asked, back again."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from autograd_compiler.errors import ArgumentError
from autograd_compiler.harness.reference import reductions
from autograd_compiler.harness.reference.adjoint import Share, pull_back
from autograd_compiler.harness.reference.grid import (
    BAD_INDEX,
    DIVISION_BY_ZERO,
    NEAR_KINK,
    UNCHECKED_READ,
    Grid,
    Machine,
    blocks,
)
from autograd_compiler.harness.reference.rounding import Accumulator, Array, Rounding
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.index import Index, Lookup, Size, Var, var
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program, Scan

Step = dict[str, range]  # a scan's index, at one value


class DataFault(ArgumentError):
    """The inputs lead to a subscript out of range, or to an integer division by zero."""


class Run:
    """Values have a leading axis of samples (see `rounding`)."""

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Any],
        sizes: Mapping[str, int],
        rounding: Rounding,
        integer_data: bool = False,
    ) -> None:
        self.program, self.rounding = program, rounding
        self.machine = machine = Machine(sizes, rounding, integer_data, reductions.fold)
        self.near_kink = False
        self._ranks: dict[Node, int] = {}
        for tensor in program.tensors:
            machine.shapes[tensor] = tuple(measure(extent, sizes) for extent in tensor.shape)
        for tensor in program.inputs:
            data = np.asarray(inputs[tensor.name], np.int64 if tensor.integer else np.float64)
            machine.tensors[tensor] = data.reshape(1, self._size(tensor))
        for definition in program.definitions:
            size = self._size(tensor := definition.tensor)
            machine.tensors[tensor] = (
                np.zeros((1, size), np.int64)
                if tensor.integer
                else np.zeros((rounding.samples, size))
            )
        with np.errstate(all="ignore"):
            for definition, step in self._order():
                self._define(definition, step)

    def outputs(self) -> dict[str, Array]:
        return {t.name: self._shaped(t, self.machine.tensors[t]) for t in self.program.outputs}

    def gradients(self, seeds: Mapping[str, Any], wrt: Container[str]) -> dict[str, Array]:
        """The gradients of the real inputs in `wrt`, given the gradients of some outputs."""
        inputs = [t for t in self.program.inputs if t.name in wrt and not t.integer]
        reals = inputs + [d.tensor for d in self.program.definitions if not d.tensor.integer]
        sums = {tensor: Accumulator(self._size(tensor), self.rounding) for tensor in reals}
        for tensor in self.program.outputs:
            if tensor.name in seeds:
                sums[tensor].total += np.reshape(seeds[tensor.name], self._size(tensor))
        with np.errstate(all="ignore"):
            for definition, step in reversed(self._order()):
                if definition.tensor in sums:
                    for grid, body, offsets in self._blocks(definition, step):
                        grid.value(body)
                        seed = sums[definition.tensor].at(offsets[0])
                        pull_back(grid, [(body, Share(seed, np.abs(seed[:1])))], sums)
            return {t.name: self._shaped(t, sums[t].at(slice(None))) for t in inputs}

    def _order(self) -> list[tuple[Definition, Step]]:
        order: list[tuple[Definition, Step]] = []
        for statement in self.program.statements:
            steps: list[Step] = [{}]
            if isinstance(statement, Scan):
                count = measure(statement.extent, self.machine.sizes)
                steps = [{statement.index: range(t, t + 1)} for t in range(count)]
                steps = steps[::-1] if statement.reverse else steps
            order += [(definition, step) for step in steps for definition in statement.definitions]
        return order

    def _define(self, definition: Definition, step: Step) -> None:
        data, sums = self.machine.tensors[definition.tensor], None
        for grid, body, offsets in self._blocks(definition, step):
            value = grid.value(body)
            self._heed(definition, int(np.bitwise_or.reduce(grid.notes.get(body, 0), axis=None)))
            if body is definition.body:
                data[:, offsets[0]] = value[: len(data)]
            else:
                sums = sums or Accumulator(data.shape[1], self.rounding)
                sums.add(offsets, value, np.abs(value[:1]))
        if sums:
            data[:] = sums.at(slice(None))

    def _heed(self, definition: Definition, notes: int) -> None:
        name = definition.tensor.name
        if notes & BAD_INDEX:
            raise DataFault(f"a subscript is out of range in the definition of `{name}`")
        if notes & DIVISION_BY_ZERO:
            raise DataFault(f"an integer is divided by zero in the definition of `{name}`")
        if notes & UNCHECKED_READ:
            raise AssertionError(f"`{name}` reads out of range, and no check guards the read")
        self.near_kink |= bool(notes & NEAR_KINK)

    def _blocks(self, definition: Definition, step: Step) -> Iterator[tuple[Grid, Expr, Array]]:
        """Grids that cover the definition, each with what to evaluate and where that goes."""
        tensor, body = definition.tensor, definition.body
        extents = dict(zip(definition.indices, self.machine.shapes[tensor], strict=True))
        if 0 in extents.values():
            return
        places = {} if step or tensor.integer else _scatter_places(definition)
        steps = {name: range(n) for name, n in extents.items() if name not in places} | step
        if places and isinstance(body, ex.Reduce):
            for axis in body.axes:
                bounds = (measure(bound, self.machine.sizes) for bound in (axis.start, axis.stop))
                steps[axis.name] = range(*bounds)
            body = body.body
        outside = Grid(self.machine, len(steps) + self._rank(body))
        for part in blocks(steps, [(1, frozenset(steps))], reductions.outer_budget(body)):
            grid = outside.inside(part)
            for name, place in places.items():
                grid.indices[name] = np.clip(grid.value(place), 0, extents[name] - 1)
            offsets = grid.flat(tensor, [grid.indices[name] for name in definition.indices])
            shape = np.broadcast_shapes(offsets.shape, *(grid.indices[n].shape for n in part))
            yield grid, body, np.broadcast_to(offsets, shape)

    def _rank(self, node: Node) -> int:
        """How many reduction indices are in scope at once, at most, under the node."""
        if node not in self._ranks:
            own = len(node.axes) if isinstance(node, ex.Reduce) else 0
            self._ranks[node] = own + max(map(self._rank, node.children), default=0)
        return self._ranks[node]

    def _size(self, tensor: Tensor) -> int:
        return prod(self.machine.shapes[tensor])

    def _shaped(self, tensor: Tensor, data: Array) -> Array:
        return data.reshape(len(data), *self.machine.shapes[tensor])


def measure(node: Index | Expr, sizes: Mapping[str, int]) -> int:
    """The value of an extent, or the truth of a condition, that depends on sizes alone."""
    if isinstance(node, Index) and node.value is not None:
        return node.value
    with np.errstate(all="ignore"):
        return int(_grid_of(sizes).value(node).item())


def measure_each(node: Expr, sizes: Mapping[str, int], name: str, values: list[int]) -> Array:
    """What `measure` gives for each of these values of the size `name`."""
    grid = _grid_of(sizes)
    grid.values[Size(name)] = np.array([values])
    with np.errstate(all="ignore"):
        return np.broadcast_to(grid.value(node)[0], len(values))


def _grid_of(sizes: Mapping[str, int]) -> Grid:
    return Grid(Machine(sizes, Rounding(), False, reductions.fold), 1)


def _scatter_places(definition: Definition) -> dict[str, Index]:
    """For `Y[z] = sum[n](select(ids[n] == z, x, 0))`, that only `z = ids[n]` is worth a visit.

    The condition is still evaluated there. This only spares trying every `z` for every `n`.
    """
    match definition.body:
        case ex.Reduce("sum", axes, ex.Apply("select", (condition, _, ex.NOUGHT))):
            summed = {axis.name for axis in axes}
        case _:
            return {}
    places: dict[str, Index] = {}
    rectangular = not any(isinstance(part, Var | Lookup) for part in walk(*axes))
    if rectangular and summed.isdisjoint(definition.indices):
        for test in ex.conjuncts(condition):
            if isinstance(test, ex.Constraint) and test.equality and test.free & summed:
                used = set(places).union(*(place.free for place in places.values()))
                for name in definition.indices:
                    place = var(name) - test.index * test.index.coefficient(name)
                    if name not in used | place.free and name in test.free:
                        places[name] = place
                        break
    return places
