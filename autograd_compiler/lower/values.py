"""Evaluates an expression at all the points of a tile at once.

This is unroll-and-jam for any body. A subexpression is computed once for each combination of the
indices that it uses, so in a tile of 6 by 4 vectors of `A[i,k] * B[k,j]` there are 6 loads of `A`,
4 of `B` and 24 products. A reduction becomes one loop that feeds an accumulator for each point.
Whatever has no vector form is computed lane by lane, so every expression can be lowered.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, bound
from autograd_compiler.ir.expr import Apply, Expr, Read, Reduce
from autograd_compiler.ir.index import ZERO, Index, var
from autograd_compiler.ir.mutator import Substitute
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.lower.arithmetic import (
    compare,
    first_lanes,
    lane_numbers,
    operate,
    real,
    select,
    sign_test,
    spread,
    truth,
)
from autograd_compiler.lower.loops import (
    INTEGER,
    TRUTH,
    Assign,
    Cell,
    Effect,
    Element,
    Fail,
    If,
    Integer,
    Kind,
    Number,
    Operation,
    Statement,
    Type,
    Value,
    Variable,
)
from autograd_compiler.lower.memory import Memory
from autograd_compiler.lower.reductions import Fold, Search
from autograd_compiler.lower.scope import Point, Scope, group_by
from autograd_compiler.lower.tiles import tiles
from autograd_compiler.schedule.facts import (
    LAZY_OPS,
    LONGEST_SEARCH,
    SEARCHES,
    can_fail,
    flat_offset,
    is_safe,
    outer_reductions,
)
from autograd_compiler.schedule.lanes import LANE, along_lanes
from autograd_compiler.status import Status

SHORT_SUM = 256  # a scalar sum of more terms than this is kept in a wider type


class Evaluator:
    def __init__(self, scope: Scope, ranges: Ranges) -> None:
        """`ranges` holds every index of the nest, and of the loops around it."""
        self.scope, self.ranges = scope, ranges
        self.lanes, self.integer_data = scope.tile.lanes, scope.dtype == "int"
        self._safe: dict[Expr, bool] = {}
        self._resolvable: dict[Node, bool] = {}

    def together(self, roots: Sequence[Expr], points: list[Point]) -> list[list[Value]]:
        """Evaluates several expressions, running their reductions over one range in one loop."""
        alike: dict[tuple[ex.Axis, ...], list[Reduce]] = {}
        for node in outer_reductions(*roots):
            if points[0].key(node) not in self.scope.known:
                alike.setdefault(node.axes, []).append(node)
        for nodes in alike.values():
            self._reduce(nodes, points)
        return [self.values(root, points) for root in roots]

    def values(self, node: Expr, points: list[Point]) -> list[Value]:
        keys = [point.key(node) for point in points]
        new = {key: p for key, p in zip(keys, points, strict=True) if key not in self.scope.known}
        if new:
            computed = self._compute(node, list(new.values()))
            self.scope.known.update(zip(new, computed, strict=True))
        return [self.scope.known[key] for key in keys]

    def index(self, index: Index, point: Point) -> Index:
        """An index in terms of the loops' counters, after any reads and checks that it needs."""
        resolve = _Resolve(self, point)
        resolved = self.scope.tighten(resolve.index(index))
        for variable in resolve.declared:
            if variable.name not in resolved.free:  # clamped to one value, say
                self.scope.emit(Effect(Operation("discard", (variable,), INTEGER)))
        return resolved

    def each_lane(self, point: Point, action: Callable[[Point], None]) -> None:
        scalar = Point(point.values)
        with self.scope.loop(LANE, ZERO, point.count):
            if point.mask is None:
                action(scalar)
            else:
                with self.scope.when(Element(point.mask, var(LANE), TRUTH)):
                    action(scalar)

    def is_vector_friendly(self, node: Node, point: Point) -> bool:
        """Whether an index resolves for all lanes at once: none reads or checks its own."""
        if node not in self._resolvable:
            self._resolvable[node] = not any(
                point.varies(part) and (isinstance(part, ix.Lookup) or can_fail(part, False))
                for part in walk(node)
            )
        return self._resolvable[node]

    def _compute(self, node: Expr, points: list[Point]) -> list[Value]:
        varies = points[0].varies(node)
        match node:
            case ex.Const(value):
                return [Number(value)]
            case ex.IndexValue(index) if not varies:
                return [Integer(self.index(index, point)) for point in points]
            case ex.Constraint(index, equality) if not varies:
                return [sign_test(self.index(index, point), equality) for point in points]
            case ex.IndexValue() | ex.Constraint():
                return [self._ramp(node, p) or self._lane_by_lane(node, p) for p in points]
            case Read() if not varies:
                return [Cell(node.tensor, self.index(flat_offset(node), p)) for p in points]
            case Read():
                return self._load(node, points)
            case Reduce():
                self._reduce([node], points)
                return [self.scope.known[point.key(node)] for point in points]
        assert isinstance(node, Apply)
        exact = all(map(ex.is_integer, node.args)) and OPS[node.op].condition
        if varies and (exact or can_fail(node, self.integer_data)):
            return [self._lane_by_lane(node, point) for point in points]
        if node.op in LAZY_OPS and not all(map(self._is_safe, node.args[1:])):
            return self._branch(node, points)
        columns = zip(*(self.values(arg, points) for arg in node.args), strict=True)
        return [self._apply(node, *args) for args in columns]

    def _apply(self, node: Apply, *args: Value) -> Value:
        if node.op == "select":
            return select(*args)
        if node.op == "stop_gradient":
            return args[0]
        if can_fail(node, self.integer_data):
            self.fail_if(operate("==", args[1], Number(0.0)), Status.DIVISION_BY_ZERO)
        return operate(node.op, *args)

    def fail_if(self, condition: Value, status: Status) -> None:
        self.scope.emit(If(condition, [Fail(status)]))

    def _is_safe(self, node: Expr) -> bool:
        if node not in self._safe:
            self._safe[node] = is_safe(node, self.ranges, self.integer_data)
        return self._safe[node]

    def _lane_by_lane(self, node: Expr, point: Point) -> Value:
        kind = Kind.TRUTH if _is_condition(node) else Kind.REAL
        vector = self.scope.declare("lanes", Type(kind, self.lanes))

        def fill(scalar: Point) -> None:
            (value,) = self.values(node, [scalar])
            value = value if kind is Kind.TRUTH else real(value)
            self.scope.emit(Assign(Element(vector, var(LANE), Type(kind)), value))

        self.each_lane(point, fill)
        return vector

    def _ramp(self, node: ex.IndexValue | ex.Constraint, point: Point) -> Value | None:
        """An integer that grows evenly along the lanes, or a test of its sign."""
        if not self.is_vector_friendly(node.index, point):
            return None
        line = along_lanes(self.index(node.index, point))
        if line is None or not line[1].value:
            return None
        first, step = line[0], line[1].offset
        if isinstance(node, ex.IndexValue):
            if abs(step) * self.lanes > 2**20:  # a lane's offset must be exact as a real
                return None
            steps = operate("*", lane_numbers(self.lanes), Number(float(step)))
            return operate("+", steps, Integer(first))

        def at_least_zero(first: Index, step: int) -> Value:
            if step < 0:
                return first_lanes(first // -step + 1, self.lanes)
            return operate("!", first_lanes((step - 1 - first) // step, self.lanes))

        if node.equality:
            return operate("&&", at_least_zero(first, step), at_least_zero(-first, -step))
        return at_least_zero(first, step)

    def _load(self, node: Read, points: list[Point]) -> list[Value]:
        flat = flat_offset(node)
        if node.tensor.integer or not self.is_vector_friendly(flat, points[0]):
            return [self._lane_by_lane(node, point) for point in points]
        guarded = points[0].mask is not None and not self._is_safe(node)
        loaded: dict[Hashable, Value | None] = {}
        for count, alike in group_by(points, lambda point: point.count).items():
            memory = Memory(self.scope, node.tensor, count)
            offsets = [self.index(flat, point) for point in alike]
            vectors = {} if guarded else memory.load(offsets)
            for point, offset in zip(alike, offsets, strict=True):
                mask = point.mask if guarded else None
                vector = memory.load_where(offset, mask) if mask else vectors.get(offset)
                loaded[point.key(node)] = vector
        return [loaded[point.key(node)] or self._lane_by_lane(node, point) for point in points]

    def _branch(self, node: Apply, points: list[Point]) -> list[Value]:
        """A `select`, `&&` or `||` that must not evaluate what its condition rules out."""
        condition, *arms = node.args
        if node.op != "select":
            arms = [arms[0], ex.FALSE] if node.op == "&&" else [ex.TRUE, arms[0]]
        lanes = self.lanes if points[0].varies(node) else 1
        kind = Kind.INTEGER if ex.is_integer(node) and lanes == 1 else Kind.REAL
        type = Type(Kind.TRUTH if _is_condition(node) else kind, lanes)
        tests = list(map(truth, self.values(condition, points)))
        if points[0].varies(condition):
            then = self._masked(arms[0], points, tests, type)
            otherwise = self._masked(arms[1], points, [operate("!", t) for t in tests], type)
            return [select(*args) for args in zip(tests, then, otherwise, strict=True)]
        results = [self.scope.declare("chosen", type) for _ in points]
        for test in dict.fromkeys(tests):
            taking = [n for n, other in enumerate(tests) if other is test]
            inside, outputs = [points[n] for n in taking], [results[n] for n in taking]
            self.scope.emit(If(test, *(self._assign(outputs, arm, inside) for arm in arms)))
        return [*results]

    def _assign(self, results: Sequence[Value], arm: Expr, points: list[Point]) -> list[Statement]:
        with self.scope.nested() as block:
            if arm not in (ex.NOUGHT, ex.FALSE):  # results start at zero
                for result, value in zip(results, self.together([arm], points)[0], strict=True):
                    self.scope.emit(Assign(result, _as_type(value, result.type)))
        return block

    def _masked(
        self, arm: Expr, points: list[Point], masks: list[Value], type: Type
    ) -> list[Value]:
        """The arm, right in the lanes of each point's mask."""
        if self._is_safe(arm):
            return [_as_type(value, type) for value in self.values(arm, points)]
        narrowed = []
        for point, mask in zip(points, masks, strict=True):
            if point.mask or point.count.value != self.lanes:
                mask = operate("&&", point.mask or first_lanes(point.count, self.lanes), mask)
            narrowed.append(replace(point, mask=mask))
        # What is the same in every lane cannot be masked, so it waits for a lane that wants it.
        uniform = (part for part in walk(arm) if not points[0].varies(part))
        if all(
            self._is_safe(p) if isinstance(p, Expr) else not can_fail(p, False) for p in uniform
        ):
            return [_as_type(value, type) for value in self.values(arm, narrowed)]
        results = [self.scope.declare("chosen", type) for _ in points]
        for point, result in zip(narrowed, results, strict=True):
            assert point.mask
            wanted = Operation("any", (point.mask,), TRUTH)
            self.scope.emit(If(wanted, self._assign([result], arm, [point])))
        return [*results]

    def _reduce(self, nodes: list[Reduce], points: list[Point]) -> None:
        """Runs reductions that have the same axes in one loop, and notes their results."""
        scope, axes = self.scope, nodes[0].axes
        names = [axis.name for axis in axes]
        if any(points[0].varies(axis) for axis in axes):
            for node in nodes:
                for key, (point, *_) in group_by(points, partial(Point.key, node=node)).items():
                    scope.known[key] = self._lane_by_lane(node, point)
            return
        for inner in outer_reductions(*(node.body for node in nodes), lazy_too=True):
            if inner.free.isdisjoint(names) and self._is_safe(inner):
                self.values(inner, points)
        across = scope.tile.vector in names
        strands = scope.tile.count(scope.tile.vector or "") // self.lanes if across else 1
        searches = {n.replace(op=SEARCHES[n.op]): n for n in nodes if n.op in SEARCHES}
        running = [node for node in nodes if node not in searches]
        accumulators: dict[Hashable, Fold] = {}
        for node in running:
            type = self._accumulator_type(node, across or points[0].varies(node), points[0])
            for key in group_by(points, partial(Point.key, node=node)):
                kind = Search if node.op in SEARCHES else Fold
                accumulators[key] = kind(scope, node.op, type, strands, across)

        for tile in tiles(scope, axes, points, self.index):
            terms = self.together([node.body for node in running], tile)
            added: set[Hashable] = set()
            for node, column in zip(running, terms, strict=True):
                for point, term in zip(tile, column, strict=True):
                    key = point.key(node)
                    if (visit := (key, *map(point.values.get, names))) not in added:
                        added.add(visit)
                        self._add(accumulators[key], node, term, point, across)
            for accumulator in accumulators.values():
                accumulator.commit()

        for node in nodes:
            for key, (point, *_) in group_by(points, partial(Point.key, node=node)).items():
                accumulator = accumulators[point.key(searches.get(node, node))]
                scope.known[key] = accumulator.result(node.op, self.index(axes[0].start, point))

    def _accumulator_type(self, node: Reduce, vector: bool, point: Point) -> Type:
        extents = [bound(axis.extent, self.ranges, upper=True) for axis in node.axes]
        terms = prod(e.value if e and e.value is not None else LONGEST_SEARCH for e in extents)
        if vector and node.op in SEARCHES and terms >= LONGEST_SEARCH:
            extent = self.index(node.axes[0].extent, point)
            self.fail_if(compare(">=", extent, LONGEST_SEARCH), Status.BAD_SIZE)
        if vector:
            return Type(Kind.REAL, self.lanes)
        wide = node.op == "sum" and self.scope.dtype == "float" and terms > SHORT_SUM
        return Type(Kind.WIDE if wide else Kind.REAL)

    def _add(
        self, accumulator: Fold, node: Reduce, term: Value, point: Point, across: bool
    ) -> None:
        if across and point.count.value != self.lanes:
            term = select(first_lanes(point.count, self.lanes), real(term), accumulator.identity)
        position = ZERO
        if node.op in SEARCHES:
            (axis,) = node.axes
            position = self.index(var(axis.name) - axis.start, point) - var(LANE) * across
        accumulator.add(point.strand if across else 0, term, position)


class _Resolve(Substitute):
    """Gives an index its value at a point. Reads of data and checks become statements."""

    def __init__(self, evaluator: Evaluator, point: Point) -> None:
        super().__init__(point.values)
        self.evaluator, self.point = evaluator, point
        self.declared: list[Variable] = []

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if not (isinstance(atom, ix.Lookup) or can_fail(atom, False)):
            return super().rewrite_atom(atom)
        key, scope = self.point.key(atom), self.evaluator.scope
        if key not in scope.known:
            resolved = self._with_statements(atom)
            scope.known[key] = resolved
        result: Index = scope.known[key]
        return result

    def _with_statements(self, atom: ix.Atom) -> Index:
        evaluator = self.evaluator
        if isinstance(atom, ix.Lookup):
            (value,) = evaluator.values(atom.value, [self.point])
            if value.type != INTEGER:
                value = Operation("to_index", (real(value),), INTEGER)
            self.declared.append(evaluator.scope.declare("at", INTEGER, value))
            return var(self.declared[-1].name)
        if isinstance(atom, ix.Checked):
            index, extent = self.index(atom.index), self.index(atom.extent)
            outside = operate("||", compare("<", index, 0), compare(">=", index, extent))
            evaluator.fail_if(outside, Status.BAD_INDEX)
            return index
        assert isinstance(atom, ix.Quotient | ix.Remainder)
        evaluator.fail_if(compare("==", self.index(atom.divisor), 0), Status.DIVISION_BY_ZERO)
        return super().rewrite_atom(atom)


def _is_condition(node: Expr) -> bool:
    return isinstance(node, ex.Constraint) or isinstance(node, Apply) and OPS[node.op].condition


def _as_type(value: Value, type: Type) -> Value:
    if type.kind is not Kind.INTEGER:
        value = truth(value) if type.kind is Kind.TRUTH else real(value)
    return spread(value, type.lanes)
