"""The plain schedule: a nest for each definition, in order. It is `-O0`, and tuning's start."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from math import inf

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import Tighten, axes_behind, ranges_of
from autograd_compiler.ir.expr import Axis, Constraint, Expr, Reduce, Tensor
from autograd_compiler.ir.index import ZERO, Index, var
from autograd_compiler.ir.mutator import Mutator, Replace, Substitute, substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_statement
from autograd_compiler.ir.program import Definition, Program, Scan, fresh_name
from autograd_compiler.passes.guards import reads_in_range
from autograd_compiler.passes.terms import addends, total
from autograd_compiler.schedule.carries import carry_running_sum
from autograd_compiler.schedule.facts import can_fail, guard_of, is_regular, outer_reductions
from autograd_compiler.schedule.plan import Loop, Nest, Schedule, Step, Store, rewrite
from autograd_compiler.schedule.rolling import roll


def plain_schedule(program: Program, dtype: str) -> Schedule:
    planner = _Planner(dtype)
    steps: list[Step] = []
    for statement in program.statements:
        if isinstance(statement, Scan):
            steps.append(planner.scan(statement))
        else:
            steps += planner.definition(statement)
    steps = roll(steps, set(program.outputs))
    tensors = dict.fromkeys(target.tensor for step in steps for target in step.writes)
    temporaries = tuple(tensor for tensor in tensors if tensor not in program.outputs)
    return Schedule(tuple(steps), temporaries, frozenset(planner.techniques))


class _Planner:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.names: set[str] = set()
        self.techniques: set[str] = set()

    def scan(self, scan: Scan) -> Loop:
        own = [nest for d in scan.definitions for nest in self.definition(d, scan.index)]
        steps: list[Step] = [
            carry_running_sum(nest, scan.extent) if self.dtype == "float" else nest for nest in own
        ]
        if scan.reverse:
            backward = Substitute({scan.index: scan.extent - 1 - var(scan.index)})
            steps = [rewrite(step, backward) for step in steps]
        return Loop((Axis(scan.index, ZERO, scan.extent),), tuple(steps))

    def definition(self, definition: Definition, step: str | None = None) -> list[Nest]:
        """The nests of a definition, or of one step of it."""
        body = _ExpandLogSumExp().expr(definition.body)
        first, *rest = self._nests(definition.replace(body=body), step)
        return [replace(first, comment=print_statement(definition)), *rest]

    def _nests(self, definition: Definition, step: str | None) -> list[Nest]:
        body = _NameApart(definition.axes).expr(definition.body)
        axes = tuple(axis for axis in definition.axes if axis.name != step)
        terms = [(term, _scatter(definition, axes, term)) for term in addends(body)]
        if scatters := [nest for _, nest in terms if nest]:
            self.techniques.add("scatter")
            rest = total([term for term, nest in terms if not nest])
            return self._nests(definition.replace(body=rest), step) + scatters
        for reduction in outer_reductions(body):
            if _scatter(definition, axes, reduction):
                own = [axis for axis in definition.axes if axis.name in {step, *reduction.free}]
                part = self._part(definition.tensor, own, reduction)
                others = definition.replace(body=Replace({reduction: part.element}).expr(body))
                return self._nests(part, step) + self._nests(others, step)
        return [Nest(axes, (Store(definition.element, body),))]

    def _part(self, whole: Tensor, axes: list[Axis], value: Expr) -> Definition:
        self.names.add(name := fresh_name(f"{whole.name}'scattered", self.names))
        tensor = Tensor(name, tuple(axis.stop for axis in axes))
        return Definition(tensor, tuple(axis.name for axis in axes), value)


def _scatter(definition: Definition, axes: tuple[Axis, ...], value: Expr) -> Nest | None:
    """Runs `dE[v,d] = sum[n](select(ids[n] == v, x, 0))` as `dE[ids[n],d] += x`, if it is one."""
    if not isinstance(value, Reduce):
        return None
    target, summed, (conditions, term) = definition.element, value.axes, guard_of(value)
    bounding = frozenset().union(*(axis.free for axis in summed))
    own = {axis.name: axis for axis in axes if axis.name not in bounding}
    solved: set[str] = set()
    for position in range(len(conditions)):
        solution = _solution(conditions[position], own, {axis.name for axis in summed})
        if solution is None:
            continue
        name, place = solution
        earlier = [c for c in conditions[:position] if name not in c.free]
        waiting = [c for c in conditions[:position] if name in c.free]
        inside = ex.all_of(ex.within(place, 0, own[name].stop))
        if waiting and not _can_go_first([*earlier, inside], waiting, definition.axes + summed):
            continue
        solved.add(own.pop(name).name)
        moved = Substitute({name: place})
        later = conditions[position + 1 :]
        conditions = [*earlier, inside, *map(moved.expr, waiting + later)]
        term, target = moved.expr(term), target.tensor[map(moved.index, target.subscripts)]
    if not solved:
        return None
    # Terms that share a target are summed first, which takes fewer stores and rounds less.
    placing = axes_behind(target.free.union(*(c.free for c in conditions)), ranges_of(summed))
    inner = tuple(axis for axis in summed if axis not in placing)
    some = ex.all_of(ex.at_least(axis.extent, 1) for axis in inner)
    some = Tighten(ranges_of(axes + summed)).expr(some)
    if inner and some.free.isdisjoint(axis.name for axis in inner) and is_regular(some):
        # With no terms the target is not looked up, as it need not exist.
        summed, term, conditions = placing, Reduce("sum", inner, term), [some, *conditions]
    # The last axis goes innermost, where it is contiguous.
    kept = [axis for axis in axes if axis.name not in solved]
    last = kept[-1:] if kept and kept[-1] is axes[-1] and kept[-1].name in own else []
    order = (*kept[: len(kept) - len(last)], *summed, *last)
    guard = Tighten(ranges_of(order)).expr(ex.all_of(conditions))
    return Nest(order, (Store(target, term, "sum"),), guard)


def _can_go_first(tests: list[Expr], waiting: list[Expr], axes: tuple[Axis, ...]) -> bool:
    """Whether the tests are safe without the conditions that wait for the place to be known.

    In `n + v < N && ids[n] == v`, it may be the first that keeps `ids[n]` in range.
    """
    picks_terms = any(len(condition.free) > 1 for condition in waiting)
    if picks_terms and any(can_fail(node, False) for node in walk(*tests)):
        return False
    return reads_in_range(ex.all_of(tests), (), ranges_of(axes))


def _solution(
    condition: Expr, unknowns: Iterable[str], summed: set[str]
) -> tuple[str, Index] | None:
    """One of the unknowns and its value, if the condition says that it is a function of a sum's."""
    if isinstance(condition, Constraint) and condition.equality and condition.free & summed:
        for name in unknowns:
            sign = condition.index.coefficient(name)
            place = var(name) - condition.index * sign
            if abs(sign) == 1 and name not in place.free:
                return name, place
    return None


class _ExpandLogSumExp(Mutator):
    def rewrite_expr(self, node: Expr) -> Expr:
        node = super().rewrite_expr(node)
        if not (isinstance(node, Reduce) and node.op == "logsumexp"):
            return node
        peak = Reduce("max", node.axes, node.body)
        shift = ex.select(ex.apply("<", ex.apply("abs", peak), inf), peak, 0.0)
        mass = Reduce("sum", node.axes, ex.apply("exp", node.body - shift))
        return ex.apply("log", mass) + shift


class _NameApart(Mutator):
    """Renames reductions' indices until one name means one range, and none hides another."""

    def __init__(self, around: Iterable[Axis], named: dict[str, Axis] | None = None) -> None:
        super().__init__()
        self.around = ranges_of(around)
        self.named = dict(self.around) if named is None else named

    def rewrite_expr(self, node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return super().rewrite_expr(node)
        around, renamed = dict(self.around), dict[str, Index]()
        for axis in node.axes:
            bounds = _NameApart(around.values(), self.named).axis(Substitute(renamed).axis(axis))
            name = axis.name
            while name in around or self.named.get(name) not in (None, bounds.replace(name=name)):
                name += "'"
            around[name] = self.named[name] = bounds.replace(name=name)
            renamed = renamed | {axis.name: var(name)}
        axes = tuple(around.values())
        body = _NameApart(axes, self.named).expr(substitute(node.body, renamed))
        return Reduce(node.op, axes[len(self.around) :], body)
