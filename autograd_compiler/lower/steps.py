"""Lowers a schedule, step by step."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import mul

from autograd_compiler import limits
from autograd_compiler.ir.bounds import Ranges, Tighten, ranges_of
from autograd_compiler.ir.expr import TRUE, Axis, IndexValue, Tensor, all_of, apply, within
from autograd_compiler.ir.index import (
    ZERO,
    Index,
    constant,
    maximum,
    minimum,
    product,
    size,
    var,
)
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.ir.program import Program
from autograd_compiler.lower.accumulators import combine
from autograd_compiler.lower.arithmetic import (
    from_start,
    operate,
    real,
    seldom,
    sign_test,
    spread,
    truth,
)
from autograd_compiler.lower.loops import (
    INTEGER,
    REAL,
    TASK,
    Allocate,
    Assign,
    Block,
    Cell,
    Comment,
    Declare,
    Effect,
    Element,
    For,
    If,
    Integer,
    Operation,
    Procedure,
    Routine,
    Statement,
    Type,
    Value,
    Variable,
)
from autograd_compiler.lower.memory import Memory
from autograd_compiler.lower.scope import Point, Scope
from autograd_compiler.lower.sharing import share_values
from autograd_compiler.lower.tiles import tiles
from autograd_compiler.lower.values import Evaluator
from autograd_compiler.lower.workspace import plan_workspace
from autograd_compiler.schedule.facts import flat_offset, needs_each_lane
from autograd_compiler.schedule.lanes import LANE
from autograd_compiler.schedule.plan import (
    Branch,
    Interior,
    Loop,
    Nest,
    Schedule,
    Step,
    Store,
    Tile,
    storage,
)
from autograd_compiler.status import Status


def lower(schedule: Schedule, dtype: str) -> Procedure:
    lowering = _Lowering(schedule, dtype)
    body = lowering.block(schedule.steps, schedule.tensors, {})
    if schedule.streamed:
        fence = Effect(Operation("stream_fence", (), REAL))
        body = [*body, Routine("fence", [fence], "Lets other threads see what was streamed.")]
    return Procedure(body, lowering.workspace.shared_bytes, lowering.workspace.private_bytes)


def lower_requirements(program: Program) -> Block:
    """Statements that fail unless the sizes suit the program, and no offset can overflow."""
    conditions = [
        all_of(within(size(name), 0, constant(limits.ELEMENTS))) for name in program.sizes
    ]
    conditions += [requirement.condition for requirement in program.requirements]
    for shape in dict.fromkeys(tensor.shape for tensor in program.tensors):
        if any(extent.value is None for extent in shape):
            elements = reduce(mul, (IndexValue(maximum(extent, 1)) for extent in shape))
            conditions.append(apply("<=", elements * 1.0, limits.ELEMENTS))
    scope = Scope(Tile(), {}, "double", {})
    evaluator = Evaluator(scope, {})
    for condition in conditions:
        (holds,) = evaluator.values(condition, [Point()])
        scope.fail_if(operate("!", holds), Status.BAD_SIZE)
    return scope.block


class _Lowering:
    def __init__(self, schedule: Schedule, dtype: str) -> None:
        self.dtype, self.streamed = dtype, schedule.streamed
        self.workspace = plan_workspace(schedule, dtype)
        self.names: dict[str, int] = {}

    def block(self, steps: Iterable[Step], tensors: Iterable[Tensor], ranges: Ranges) -> Block:
        offsets = self.workspace.offsets
        used = (tensor for tensor in tensors if storage(tensor) in offsets)
        block: list[Statement] = [Allocate(tensor, offsets[storage(tensor)]) for tensor in used]
        for step in steps:
            match step:
                case Nest():
                    block += self.nest(step, ranges)
                case Loop():
                    block += self.loop(step, ranges)
                case Branch(condition, then, otherwise):
                    scope = Scope(Tile(), ranges, self.dtype, self.names)
                    (test,) = Evaluator(scope, ranges).values(condition, [Point()])
                    arms = (self.block(arm, (), ranges) for arm in (then, otherwise))
                    block += [*scope.block, If(truth(test), *arms)]
        return block

    def loop(self, loop: Loop, ranges: Ranges) -> Block:
        body = self.block(loop.steps, loop.tensors, {**ranges, **ranges_of(loop.axes)})
        if not loop.parallel:
            for axis in reversed(loop.axes):
                body = [For(axis, body)]
            return body
        if len(loop.axes) == 1 and not loop.uneven:
            return [For(loop.axes[0], body, loop.parallel)]
        # Two empty axes must not multiply into a positive count.
        extents = [Tighten(ranges).index(maximum(axis.stop, 0)) for axis in loop.axes]
        task, tasks = var(TASK), product(extents)
        # Threads share out one counter, which each takes apart again. Where the work grows along
        # it, it takes from the two ends in turn.
        turn = task // 2 + task % 2 * (tasks - 1 - task // 2 * 2) if loop.uneven else task
        counters = []
        for n, axis in enumerate(loop.axes):
            value = Integer(turn // product(extents[n + 1 :]) % extents[n])
            counters.append(Declare(Variable(axis.name, INTEGER), (value,)))
        return [For(Axis(TASK, ZERO, tasks), [*counters, *body], loop.parallel)]

    def nest(self, nest: Nest, ranges: Ranges) -> Block:
        apart = nest.tile.vector is not None or bool(ranges)
        scope = Scope(nest.tile, ranges, self.dtype, {} if apart else self.names)
        scope.streamed = self.streamed
        evaluator = Evaluator(scope, {**ranges, **nest.ranges}, nest.in_range)
        for points in tiles(scope, nest.axes, [Point()], evaluator.index):
            if nest.interior:
                _store_by_region(evaluator, nest.stores, nest.interior, points)
            elif nest.guard is TRUE:
                _store_all(evaluator, nest.stores, points)
            else:
                (holds,) = set(evaluator.values(nest.guard, points))
                with scope.when(truth(holds)):
                    _store_all(evaluator, nest.stores, points)
        body = share_values(scope.block, scope.fresh)
        if apart and body:
            body = [Routine(nest.stores[0].target.tensor.name, body, nest.comment)]
        return [Comment(nest.comment), *body] if nest.comment else body


def _store_by_region(
    evaluator: Evaluator, stores: tuple[Store, ...], interior: Interior, points: list[Point]
) -> None:
    least: dict[object, Index] = {}  # of the limits that differ only by a constant
    for limit, point in itertools.product(interior.limits, points):
        value = evaluator.index(limit, point)
        value = substitute_index(value, {LANE: (point.count - 1) * (value.coefficient(LANE) < 0)})
        least[value.terms] = minimum(least.get(value.terms, value), value)
    tests = (sign_test(value, equality=False) for value in least.values())
    arms = []
    for chosen in (interior.stores, stores):
        with evaluator.scope.nested() as block:
            _store_all(evaluator, chosen, points)
        arms.append(block)
    evaluator.scope.emit(If(reduce(partial(operate, "&&"), tests), *arms))


def _store_all(evaluator: Evaluator, stores: tuple[Store, ...], points: list[Point]) -> None:
    columns = evaluator.together([store.value for store in stores], points)
    groups: dict[tuple[Tensor, Index, str | None], list[tuple[Store, Value, Point]]] = {}
    for store, column in zip(stores, columns, strict=True):
        for value, point in zip(column, points, strict=True):
            key = store.target.tensor, point.count, store.reduction
            groups.setdefault(key, []).append((store, value, point))
    for entries in groups.values():
        carry = entries[0][0].carry
        if not carry or carry.when is TRUE:
            _store_alike(evaluator, entries)
            continue
        (wanted,) = evaluator.values(carry.when, points[:1])
        with evaluator.scope.nested() as carried:
            _store_alike(evaluator, entries)
        with evaluator.scope.nested() as plain:
            _store_alike(evaluator, [(replace(s, carry=None), v, p) for s, v, p in entries])
        evaluator.scope.emit(If(seldom(truth(wanted)), carried, plain))


def _store_alike(evaluator: Evaluator, entries: list[tuple[Store, Value, Point]]) -> None:
    """Makes stores that have one tensor, one reduction and one number of lanes."""
    first, _, some = entries[0]
    buffer, vector = first.target.tensor, some.vector
    targets = [flat_offset(store.target) for store, _, _ in entries]
    if vector and not buffer.integer and not any(needs_each_lane(t, vector) for t in targets):
        vectors = {
            evaluator.index(target, point): real(value)
            for target, (_, value, point) in zip(targets, entries, strict=True)
        }
        carry = first.carry.place.tensor if first.carry else None
        memory = Memory(evaluator.scope, buffer, some.count, carry)
        if len(vectors) == len(entries) and memory.store(vectors, first.reduction):
            return
    for entry in entries:
        _store_elements(evaluator, *entry)


def _store_elements(evaluator: Evaluator, store: Store, value: Value, point: Point) -> None:
    scope, buffer = evaluator.scope, store.target.tensor
    value = value if buffer.integer else real(value)
    if point.vector:
        value, start = from_start(value) or (value, None)
        vector = scope.declare(
            "lanes", Type(value.type.kind, scope.tile.lanes), spread(value, scope.tile.lanes)
        )
        lane: Value = Element(vector, var(LANE), Type(value.type.kind))
        if start:
            lane = Operation("+", (Operation("convert", (lane,), INTEGER), start), INTEGER)
        evaluator.each_lane(point, partial(_store_elements, evaluator, store, lane))
        return
    cell = Cell(buffer, evaluator.index(flat_offset(store.target), point))
    if store.carry:
        carry = cell.replace(buffer=store.carry.place.tensor)
        scope.emit(Effect(Operation("store_carried", (cell, carry, value), REAL)))
    else:
        scope.emit(
            Assign(cell, combine(store.reduction, cell, value) if store.reduction else value)
        )
