"""Loops that step a tile at a time.

For `i in 0:20` and a count of 6, a loop gives the points `6*t, … 6*t + 5`, and a smaller tile
after it gives 18 and 19. If the extent is unknown, the rest goes a point or a vector at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from autograd_compiler.ir.bounds import nonnegative
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.index import ZERO, Index, constant, maximum, minimum, var
from autograd_compiler.lower.arithmetic import compare
from autograd_compiler.lower.loops import INTEGER, Integer
from autograd_compiler.lower.scope import Point, Scope, group_by
from autograd_compiler.schedule.facts import possible_values
from autograd_compiler.schedule.lanes import LANE

Resolve = Callable[[Index, Point], Index]


def tiles(
    scope: Scope, axes: Sequence[Axis], points: list[Point], resolve: Resolve
) -> Iterator[list[Point]]:
    """Yields each shape of tile once, with the scope inside the loops that repeat it."""
    if not axes:
        yield points
        return
    axis, *inner = axes
    ranges = group_by(points, lambda point: (resolve(axis.start, point), resolve(axis.stop, point)))
    for start, stop, alike in _stretches(ranges):
        lead = scope.tile.lead if axis.name == scope.tile.vector else None
        lead = resolve(lead, alike[0]) if lead else None
        for first, count in _pieces(scope, axis.name, start, stop, lead):
            widened = [p for point in alike for p in _widen(scope, point, axis.name, first, count)]
            yield from tiles(scope, inner, widened, resolve)


def _stretches(
    ranges: dict[tuple[Index, Index], list[Point]],
) -> Iterator[tuple[Index, Index, list[Point]]]:
    """In a triangle each row of a tile has its own range. They run the common part together."""
    starts, stops = zip(*ranges, strict=True)
    if len(ranges) == 1 or any(len({end.terms for end in ends}) > 1 for ends in (starts, stops)):
        yield from ((start, stop, alike) for (start, stop), alike in ranges.items())
        return
    first, last = reduce(maximum, starts), reduce(minimum, stops)
    for (start, stop), alike in ranges.items():
        if start is not first:
            yield start, minimum(first, stop), alike
    yield first, last, [point for alike in ranges.values() for point in alike]
    for (_, stop), alike in ranges.items():
        if stop is not last:
            yield maximum(first, last), stop, alike


def _pieces(
    scope: Scope, name: str, start: Index, stop: Index, lead: Index | None
) -> Iterator[tuple[Index, Index]]:
    """The first value and the number of values of each shape of tile along one axis."""
    if lead:
        first = minimum(lead, maximum(stop - start, 0))
        first = var(scope.declare("lead", INTEGER, Integer(first)).name)
        with scope.when(compare(">", first, 0)):
            yield start, first
        start += first
    count, extent = scope.tile.count(name), stop - start
    width = scope.tile.lanes if name == scope.tile.vector else 1
    if extent.value is not None and extent.value <= 0:
        return
    if count == 1:
        with scope.loop(name, start, stop) as counter:
            yield counter, constant(1)
        return
    extents = possible_values(extent)
    if not nonnegative(extent, scope.counters):
        extent = maximum(extent, 0)
    whole = extent // count
    if extents is None or max(extents) >= count:
        with scope.loop(f"{name}'tile", ZERO, whole) as counter:
            yield start + counter * count, constant(count)
    if extents is None:
        vectors = (extent + width - 1) // width
        with scope.loop(f"{name}'rest", whole * (count // width), vectors) as counter:
            left = minimum(extent - counter * width, width) if width > 1 else constant(1)
            yield start + counter * width, left
    elif extent.value is not None:
        if extent.value % count:
            yield start + whole * count, extent % count
    else:
        for rest in sorted({value % count for value in extents} - {0}):
            with scope.when(compare("==", extent % count, rest)):
                yield start + whole * count, constant(rest)


def _widen(scope: Scope, point: Point, name: str, first: Index, count: Index) -> list[Point]:
    if name != scope.tile.vector:
        return [point.at(name, first + n) for n in range(count.offset)]
    lanes = scope.tile.lanes
    return [
        replace(
            point.at(name, first + n + var(LANE)),
            vector=name,
            count=count if count.value is None else minimum(count - n, lanes),
            strand=n // lanes,
        )
        for n in range(0, count.value or 1, lanes)
    ]
