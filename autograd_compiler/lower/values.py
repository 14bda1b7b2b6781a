"""Evaluates an expression at all the points of a tile at once.

This is unroll-and-jam for any body. A subexpression is computed once for each combination of the
indices that it uses, so in a tile of 6 by 4 vectors of `A[i,k] * B[k,j]` there are 6 loads of `A`,
4 of `B` and 24 products. A reduction becomes one loop that feeds an accumulator for each point.
Whatever has no vector form is computed lane by lane, so every expression can be lowered.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges
from autograd_compiler.ir.expr import Apply, Expr, Read, Reduce
from autograd_compiler.ir.index import ZERO, Index, var
from autograd_compiler.ir.mutator import Substitute
from autograd_compiler.ir.ops import OPS
from autograd_compiler.lower.arithmetic import compare, lane_list, operate, real, sign_test, spread
from autograd_compiler.lower.choices import choose
from autograd_compiler.lower.loops import (
    INTEGER,
    TRUTH,
    Assign,
    Cell,
    Element,
    Integer,
    Kind,
    Number,
    Operation,
    Type,
    Value,
)
from autograd_compiler.lower.memory import Memory
from autograd_compiler.lower.reductions import run_reductions
from autograd_compiler.lower.scope import Point, Scope, group_by
from autograd_compiler.passes.terms import is_condition
from autograd_compiler.schedule.facts import (
    LAZY_OPS,
    can_fail,
    flat_offset,
    is_safe,
    needs_each_lane,
    outer_reductions,
)
from autograd_compiler.schedule.lanes import LANE, in_each_lane
from autograd_compiler.status import Status

SMALL = 1 << 20  # a difference between lanes that is exact, as a real or as a lane's integer


class Evaluator:
    def __init__(self, scope: Scope, ranges: Ranges, in_range: Container[Read] = ()) -> None:
        """`ranges` holds every index of the nest, and of the loops around it."""
        self.scope, self.ranges, self.in_range = scope, ranges, in_range
        self.lanes, self.integer_data = scope.tile.lanes, scope.dtype == "int"
        self._safe: dict[Expr, bool] = {}

    def together(self, roots: Sequence[Expr], points: list[Point]) -> list[list[Value]]:
        """Evaluates several expressions, running their reductions over one range in one loop."""
        alike: dict[tuple[ex.Axis, ...], list[Reduce]] = {}
        for node in outer_reductions(*roots):
            if not self.is_known(node, points):
                alike.setdefault(node.axes, []).append(node)
        for nodes in alike.values():
            run_reductions(self, nodes, points)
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
        return self.scope.tighten(_Resolve(self, point).index(index))

    def is_known(self, node: Expr, points: list[Point]) -> bool:
        return all(point.key(node) in self.scope.known for point in points)

    def is_safe(self, node: Expr) -> bool:
        if node not in self._safe:
            self._safe[node] = is_safe(node, self.ranges, self.integer_data, self.in_range)
        return self._safe[node]

    def each_lane(self, point: Point, action: Callable[[Point], None]) -> None:
        scalar = Point(point.values)
        with self.scope.loop(LANE, ZERO, point.count):
            if point.mask is None:
                action(scalar)
            else:
                with self.scope.when(Element(point.mask, var(LANE), TRUTH)):
                    action(scalar)

    def lane_by_lane(self, node: Expr, point: Point) -> Value:
        kind = Kind.TRUTH if is_condition(node) else Kind.REAL
        vector = self.scope.declare("lanes", Type(kind, self.lanes))

        def fill(scalar: Point) -> None:
            (value,) = self.values(node, [scalar])
            value = value if kind is Kind.TRUTH else real(value)
            self.scope.emit(Assign(Element(vector, var(LANE), Type(kind)), value))

        self.each_lane(point, fill)
        return vector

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
                return [self._integers(node, p) or self.lane_by_lane(node, p) for p in points]
            case Read() if not varies:
                return [Cell(node.tensor, self.index(flat_offset(node), p)) for p in points]
            case Read():
                return self._load(node, points)
            case Reduce():
                run_reductions(self, [node], points)
                return self.values(node, points)
        assert isinstance(node, Apply)
        exact = OPS[node.op].condition and all(map(ex.is_integer, node.args))
        if varies and (exact or can_fail(node, self.integer_data)):
            return [self.lane_by_lane(node, point) for point in points]
        if node.op in LAZY_OPS:
            return choose(self, node, points)
        columns = zip(*(self.values(arg, points) for arg in node.args), strict=True)
        return [self._apply(node, *args) for args in columns]

    def _apply(self, node: Apply, *args: Value) -> Value:
        if can_fail(node, self.integer_data):
            self.scope.fail_if(operate("==", args[1], Number(0.0)), Status.DIVISION_BY_ZERO)
        if self.integer_data and OPS[node.op].condition and args[0] is args[-1] and len(args) == 2:
            # Compilers warn of `x < x`.
            return spread(compare(node.op, ZERO, ZERO), args[0].type.lanes)
        return args[0] if node.op == "stop_gradient" else operate(node.op, *args)

    def _integers(self, node: ex.IndexValue | ex.Constraint, point: Point) -> Value | None:
        """An integer whose lanes differ by constants, or a test of its sign."""
        if needs_each_lane(node.index, point.vector):
            return None
        each = in_each_lane(self.index(node.index, point), self.lanes)
        base = each[0] - each[0].offset if not each[0].terms else each[0]
        steps = [step for lane in each if (step := (lane - base).value) is not None]
        if len(steps) < self.lanes or max(map(abs, steps)) > SMALL:
            return None
        if isinstance(node, ex.IndexValue):
            return operate("+", lane_list(steps), Integer(base))
        limit = ix.minimum(ix.maximum(-base, min(steps) - 1), max(steps) + 1)
        return operate("==" if node.equality else ">=", lane_list(steps), Integer(limit))

    def _load(self, node: Read, points: list[Point]) -> list[Value]:
        flat = flat_offset(node)
        if node.tensor.integer or needs_each_lane(flat, points[0].vector):
            return [self.lane_by_lane(node, point) for point in points]
        guarded = points[0].mask is not None and not self.is_safe(node)
        loaded: dict[Hashable, Value | None] = {}
        for count, alike in group_by(points, lambda point: point.count).items():
            memory = Memory(self.scope, node.tensor, count)
            offsets = [self.index(flat, point) for point in alike]
            vectors = {} if guarded else memory.load(offsets)
            for point, offset in zip(alike, offsets, strict=True):
                mask = point.mask if guarded else None
                vector = memory.load_where(offset, mask) if mask else vectors.get(offset)
                loaded[point.key(node)] = vector
        return [loaded[point.key(node)] or self.lane_by_lane(node, point) for point in points]


class _Resolve(Substitute):
    """Gives an index its value at a point. Reads of data and checks become statements."""

    def __init__(self, evaluator: Evaluator, point: Point) -> None:
        super().__init__(point.values)
        self.evaluator, self.scope, self.point = evaluator, evaluator.scope, point

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if not (isinstance(atom, ix.Lookup) or can_fail(atom, False)):
            return super().rewrite_atom(atom)
        if (key := self.point.key(atom)) not in self.scope.known:
            resolved = self._with_statements(atom)
            self.scope.known[key] = resolved
        result: Index = self.scope.known[key]
        return result

    def _with_statements(self, atom: ix.Atom) -> Index:
        if isinstance(atom, ix.Lookup):
            (value,) = self.evaluator.values(atom.value, [self.point])
            if value.type != INTEGER:
                value = Operation("to_index", (real(value),), INTEGER)
            return var(self.scope.declare("at", INTEGER, value).name)
        if isinstance(atom, ix.Checked):
            index, extent = self.index(atom.index), self.index(atom.extent)
            outside = operate("||", compare("<", index, 0), compare(">=", index, extent))
            self.scope.fail_if(outside, Status.BAD_INDEX)
            return index
        assert isinstance(atom, ix.Quotient | ix.Remainder)
        self.scope.fail_if(compare("==", self.index(atom.divisor), 0), Status.DIVISION_BY_ZERO)
        return super().rewrite_atom(atom)
