"""Runs reductions that have the same axes in one loop, with an accumulator for each point."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import Ranges, bound
from autograd_compiler.ir.expr import Axis, Expr, IndexValue, Reduce, all_of, at_least, is_integer
from autograd_compiler.ir.index import ONE, ZERO, constant, var
from autograd_compiler.ir.mutator import Replace, Substitute
from autograd_compiler.lower.accumulators import Fold, LongSum, Search
from autograd_compiler.lower.arithmetic import compare, first_lanes, operate, real, seldom, select
from autograd_compiler.lower.loops import (
    INTEGER,
    Assign,
    Declare,
    Integer,
    Kind,
    Operation,
    Statement,
    Type,
    Value,
)
from autograd_compiler.lower.scope import Point, Scope, group_by
from autograd_compiler.lower.tiles import tiles
from autograd_compiler.schedule.chains import CHAIN, LONG_SUM_CHAIN, ceiling, most_trips
from autograd_compiler.schedule.facts import LONGEST_SEARCH, SEARCHES, outer_reductions
from autograd_compiler.schedule.lanes import LANE
from autograd_compiler.status import Status

if TYPE_CHECKING:
    from autograd_compiler.lower.values import Evaluator

SHORT_SUM = 256  # a scalar sum of more terms than this is kept in a wider type


def run_reductions(evaluator: Evaluator, nodes: list[Reduce], points: list[Point]) -> None:
    """Afterwards the scope knows each reduction's value at each point."""
    scope, axes = evaluator.scope, nodes[0].axes
    names = [axis.name for axis in axes]
    if any(points[0].varies(axis) for axis in axes):
        for node in nodes:
            for key, point in _distinct(node, points).items():
                scope.known[key] = evaluator.lane_by_lane(node, point)
        return
    guarded = _hoist(evaluator, nodes, points)
    searches = {node.replace(op=SEARCHES[node.op]): node for node in nodes if node.op in SEARCHES}
    running = [node for node in nodes if node not in searches]
    bodies = [Replace(guarded).expr(node.body) if guarded else node.body for node in running]
    accumulators = {
        key: _start(evaluator, node, point)
        for node in running
        for key, point in _distinct(node, points).items()
    }
    outer_block, outer_counters = scope.block, scope.counters
    for tile in tiles(scope, axes, points, evaluator.index):
        columns = evaluator.together(bodies, tile)
        terms = {
            (point.key(node), *map(point.values.get, names)): (node, point, term)
            for node, column in zip(running, columns, strict=True)
            for point, term in zip(tile, column, strict=True)
        }
        for node, point, term in terms.values():
            _add(evaluator, accumulators[point.key(node)], node, point, term)
        for accumulator in accumulators.values():
            accumulator.commit()
        fed = dict.fromkeys(accumulators[point.key(node)] for node, point, _ in terms.values())
        if long := [each for each in fed if isinstance(each, LongSum)]:
            loops = [a for name, a in scope.counters.items() if name not in outer_counters]
            if _most_points(loops, scope.counters) > LONG_SUM_CHAIN:
                _bank_now_and_then(scope, long, names, outer_block)
    for node in nodes:
        for key, point in _distinct(node, points).items():
            accumulator = accumulators[point.key(searches.get(node, node))]
            scope.known[key] = accumulator.result(node.op, evaluator.index(axes[0].start, point))


def _hoist(evaluator: Evaluator, nodes: list[Reduce], points: list[Point]) -> dict[Expr, Expr]:
    """Computes the inner reductions that all the terms share, once, before the loop.

    One that may fail must wait for a first term, so it gives the guarded form to use instead.
    """
    axes, bodies = nodes[0].axes, [node.body for node in nodes]
    names, certain = [axis.name for axis in axes], set(outer_reductions(*bodies))
    some = all_of(at_least(axis.extent, 1) for axis in axes)
    guarded: dict[Expr, Expr] = {}
    for inner in outer_reductions(*bodies, lazy_too=True):
        if not inner.free.isdisjoint(names):
            continue
        if evaluator.is_safe(inner) or inner in certain and _same_range(inner.axes, axes):
            evaluator.values(inner, points)
        elif inner in certain and some.free.isdisjoint(names):
            guarded[inner] = ex.select(some, inner, IndexValue(ZERO) if is_integer(inner) else 0.0)
            evaluator.values(guarded[inner], points)
    return guarded


def _same_range(ours: tuple[Axis, ...], theirs: tuple[Axis, ...]) -> bool:
    """Whether the axes differ only in their names, and in which went last to be the vector's."""
    for n in range(len(ours) if len(ours) == len(theirs) else 0):
        pairs = list(zip((*ours[:n], *ours[n + 1 :], ours[n]), theirs, strict=True))
        rename = Substitute({our.name: var(their.name) for our, their in pairs})
        if all(rename.axis(our).replace(name=their.name) is their for our, their in pairs):
            return True
    return False


def _most_points(axes: Iterable[Axis], ranges: Ranges) -> float:
    return prod(max(1, ceiling(most_trips(axis.extent, ranges))) for axis in axes)


def _bank_now_and_then(
    scope: Scope, sums: list[LongSum], summed: list[str], outside: list[Statement]
) -> None:
    """Counts this loop's trips in a variable that outlasts the sum's other loops."""
    unrolled = prod(scope.tile.count(name) for name in summed if name != scope.tile.vector)
    period = Integer(constant(max(1, LONG_SUM_CHAIN // unrolled)))
    left = scope.fresh("left", INTEGER)
    outside.append(Declare(left, (period,)))
    scope.emit(Assign(left, Operation("-", (left, Integer(ONE)), INTEGER)))
    with scope.when(seldom(operate("==", left, Integer(ZERO)))):
        scope.emit(Assign(left, period))
        for each in sums:
            each.bank()


def _distinct(node: Reduce, points: list[Point]) -> dict[Hashable, Point]:
    return {key: alike[0] for key, alike in group_by(points, partial(Point.key, node=node)).items()}


def _start(evaluator: Evaluator, node: Reduce, point: Point) -> Fold:
    scope, tile = evaluator.scope, evaluator.scope.tile
    across = any(axis.name == tile.vector for axis in node.axes)
    extents = [bound(axis.extent, evaluator.ranges, upper=True) for axis in node.axes]
    terms = prod(e.value if e and e.value is not None else LONGEST_SEARCH for e in extents)
    if across or point.varies(node):
        type = Type(Kind.REAL, tile.lanes)
        if node.op in SEARCHES and terms >= LONGEST_SEARCH:
            extent = evaluator.index(node.axes[0].extent, point)
            scope.fail_if(compare(">=", extent, LONGEST_SEARCH), Status.BAD_SIZE)
        shares = tile.count(tile.vector or "") if across else 1
        is_long = _most_points(node.axes, evaluator.ranges) > CHAIN * shares
        if is_long and node.op == "sum" and scope.dtype == "float":
            return LongSum(scope, node.op, type, across)
    else:
        is_long = node.op == "sum" and scope.dtype == "float" and terms > SHORT_SUM
        type = Type(Kind.WIDE if is_long else Kind.REAL)
    return (Search if node.op in SEARCHES else Fold)(scope, node.op, type, across)


def _add(evaluator: Evaluator, accumulator: Fold, node: Reduce, point: Point, term: Value) -> None:
    across, position = accumulator.across, ZERO
    if across and point.count.value != evaluator.lanes:
        term = select(first_lanes(point.count, evaluator.lanes), real(term), accumulator.identity)
    if node.op in SEARCHES:
        (axis,) = node.axes
        position = evaluator.index(var(axis.name) - axis.start, point) - var(LANE) * across
    accumulator.add(point.strand if across else 0, term, position)
