"""Sums of products: what to take out of a sum, and in which order to do the rest.

    sum[j,k](s[i] * A[i,j] * B[j,k] * x[k])

becomes

    sum[j](A[i,j] * sum[k](B[j,k] * x[k])) * s[i]

The result is a nest of sums. `share` gives each its own definition.
"""

from __future__ import annotations

from collections import Counter
from math import isfinite

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import Apply, Axis, Const, Expr, Reduce
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import (
    Guards,
    apart,
    guarded,
    is_arithmetic,
    is_gathered_sum,
    is_scatter,
    peel,
    scatter_index,
)
from autograd_compiler.passes.optimiser.inline import Inliner, Use
from autograd_compiler.passes.optimiser.orders import MOST_SEARCHED, WORTHWHILE, Plan, Planner
from autograd_compiler.passes.scope import Rewriter, Scope, scope_of
from autograd_compiler.passes.solver.summation import narrowed_by
from autograd_compiler.passes.terms import (
    LONGEST_CHAIN,
    chain,
    contains,
    factors,
    is_delicate,
    is_plain,
    product,
    summed,
    total,
)

FEWEST_SUMMED_FIRST = 8  # terms for one place of a scatter


def contract(program: Program, model: Model) -> Program:
    """Orders every sum. The sums are planned together, so that they share partial products."""
    alone = Planner(model, Counter())
    result = _Contractor(alone).program(program)
    if any(count > 1 for count in alone.wanted.values()):
        together = Planner(model, alone.wanted)
        shared = _Contractor(together).program(program)
        result = shared if together.spent < alone.spent else result
    return _dissolve(result, model)


def _dissolve(program: Program, model: Model) -> Program:
    """Reorders across statements: `T = A·B; y = T·x` becomes `y = A·(B·x)`."""
    inliner = Inliner(program, model)

    def work(definitions: list[Definition]) -> float:
        return sum(model.least_work(each.body, scope_of(each)) for each in definitions)

    def choose(definition: Definition, uses: list[Use]) -> list[Definition] | None:
        if definition.tensor in inliner.outputs or definition.tensor in inliner.scans:
            return None
        if not _is_multilinear(definition.body) or len(uses) > MOST_SEARCHED:
            return None
        if any(len(use.scope.axes) == len(use.reader.indices) for use in uses):
            return None
        expanded = inliner.inlined(definition, uses)
        if expanded is None:
            return None
        contractor = _Contractor(Planner(model, Counter()), divides=False)
        readers = list(map(contractor.definition, expanded))
        before = work([inliner.definitions[reader.tensor] for reader in readers])
        # A scaled copy is never worth its memory, if every sum can apply the scale afterwards.
        is_scaled = sum(bool(part.free) for part in factors(definition.body)) == 1
        is_scaled &= not contains(definition.body, Reduce)
        allowance = 2 * len(uses) if is_scaled else WORTHWHILE
        return readers if work(readers) < before + allowance * work([definition]) else None

    return inliner.run(choose)


def _is_multilinear(value: Expr) -> bool:
    if isinstance(value, Reduce):
        return value.op == "sum" and _is_multilinear(value.body)
    parts = factors(value)
    return len(parts) > 1 and all(is_plain(part) or _is_multilinear(part) for part in parts)


class _Contractor(Rewriter):
    def __init__(self, planner: Planner, divides: bool = True) -> None:
        super().__init__()
        self.planner, self.model, self.divides = planner, planner.model, divides

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        if isinstance(node, Reduce) and is_scatter(node):
            return self._summed_first(node, scope)
        if not is_gathered_sum(node):
            return node
        guards, term = peel(node.body)
        if is_gathered_sum(term) and (not guards or _gains_nothing_apart(term, node)):
            more, body = peel(term.body)
            flat = Reduce("sum", node.axes + term.axes, guarded((*guards, *more), body))
            return self.rewrite(flat, scope)
        return self._sum(node, scope, self.divides)

    def _summed_first(self, scatter: Reduce, scope: Scope) -> Expr:
        """Terms that land in one place are added up first, as a contraction, and scattered once."""
        guards, term = peel(scatter.body)
        placing = ex.all_of(guards).free.union(*(axis.free for axis in scatter.axes))
        inner = [axis for axis in scatter.axes if axis.name not in placing]
        names = {axis.name for axis in scatter.axes}
        targets = {scatter_index(guard, names, scatter.free) for guard in guards}
        terms = self.model.box((axis.name for axis in inner), scope.enter(scatter.axes))
        if terms < FEWEST_SUMMED_FIRST or not targets.isdisjoint(term.free):
            return scatter
        outer = tuple(axis for axis in scatter.axes if axis not in inner)
        # The guards and the outer ranges were evaluated only where the inner ranges have a value.
        filled = scope.enter(outer).unless_empty(inner)
        if filled and not all(map(is_arithmetic, outer)) and scatter.axes[: len(outer)] != outer:
            return scatter
        guards = (*filled, *guards)
        around = scope.enter(outer).given(ex.all_of(guards))
        return Reduce("sum", outer, guarded(guards, self.rewrite(summed(inner, term), around)))

    def _sum(self, node: Reduce, scope: Scope, divides: bool) -> Expr:
        names = {axis.name for axis in node.axes}
        guards, body = ((), node.body) if is_plain(node.body) else peel(node.body)
        is_box = all(axis.free.isdisjoint(names) for axis in node.axes)
        inner = scope.enter(node.axes)
        # Where no term counts the sum is 0, whatever its factors are, even NaN or out of range.
        filled = scope.unless_empty(node.axes) if is_box else []
        free_to_move = not guards and (is_box or not _may_be_empty(node, scope))

        def moved(value: Expr) -> Expr | None:
            if isinstance(value, Const) and isfinite(value.value) and value.value:
                return value
            if free_to_move and value.free.isdisjoint(names):
                return ex.select(ex.all_of(filled), value, 1)
            return None

        outside = [value for part in factors(body) if (value := moved(part))]
        inside = [part for part in factors(body) if not moved(part)]
        numbers = [value for value in outside if isinstance(value, Const)]
        if is_delicate([*numbers, *inside]):
            return node
        result: Expr = node.replace(body=guarded(guards, product(inside))) if outside else node
        match inside:
            case [Apply("/", (dividend, divisor))] if divides and (by := moved(divisor)):
                # One divisor only: the slope of `a/b` is `(a/b)/b`, so that nothing overflows.
                undivided = node.replace(body=guarded(guards, dividend))
                result = self._sum(undivided, scope, divides=False) / by
            case _ if is_box and not guards:
                better = self._reordered(inside, list(node.axes), scope, inner)
                if better and (not inside or self._is_no_loss(better.value, result, scope)):
                    self.planner.commit(better)
                    result = _zero_unless(filled, better.value, scope)
            case _ if is_box and _always_have_a_term(node.axes, guards, inside, scope):
                if better := self.planner.plan(inside, list(node.axes), inner, guards):
                    self.planner.commit(better)
                    result = better.value
        return product([*numbers, result, *(value for value in outside if value not in numbers)])

    def _is_no_loss(self, new: Expr, old: Expr, scope: Scope) -> bool:
        """A plan knows only a flat sum to beat, and the sum may have been written better."""
        return self.model.least_work(new, scope) * WORTHWHILE <= self.model.least_work(old, scope)

    def _reordered(
        self, operands: list[Expr], axes: list[Axis], scope: Scope, inner: Scope
    ) -> Plan | None:
        """A way to do a sum over a box that is not empty, if there is any but the plain one."""
        operands, axes, inner = _flattened(operands, axes, inner)
        used = frozenset[str]().union(*(operand.free for operand in operands))
        counts = [ex.IndexValue(axis.extent) for axis in axes if axis.name not in used]
        axes = [axis for axis in axes if axis.name in used]
        plan = self._split_terms(operands, axes, scope) or self.planner.plan(operands, axes, inner)
        if not counts:
            return plan
        plan = plan or Plan(0, summed(axes, product(operands)))
        value = product([*counts, plan.value] if operands else counts)
        return Plan(plan.price, value, plan.stages)

    def _split_terms(self, operands: list[Expr], axes: list[Axis], scope: Scope) -> Plan | None:
        """`sum[i,j](a[i] + b[j])` is two sums. A difference stays whole: its parts may be huge."""
        terms = chain(operands[0], "+") if len(operands) == 1 else []
        if len(terms) < 2 or any(all(axis.name in term.free for axis in axes) for term in terms):
            return None
        filled = scope.given(ex.all_of(scope.unless_empty(axes)))
        return Plan(0, total([self.rewrite(summed(axes, term), filled) for term in terms]))


def _gains_nothing_apart(inner: Reduce, outer: Reduce) -> bool:
    """Whether each term of a guarded sum is another sum, over a range that needs no guard."""
    is_new_each_time = all(axis.name in inner.free for axis in outer.axes)
    return is_new_each_time and all(map(is_arithmetic, inner.axes))


def _always_have_a_term(
    axes: tuple[Axis, ...], guards: Guards, operands: list[Expr], scope: Scope
) -> bool:
    """Whether each guard only shortens one axis, and never to nothing, as at an image's edge.

    A factor may then leave the sum over that axis: it multiplies no term that did not count.
    """
    left = ranges_of(axes)
    for guard in guards:
        names = guard.free & left.keys()
        is_bound = isinstance(guard, ex.Constraint) and not guard.equality and is_arithmetic(guard)
        if not is_bound or len(names) != 1 or not (axis := narrowed_by(left[min(names)], guard)):
            return False
        left[axis.name] = axis
    return product(operands).free >= left.keys() and not scope.unless_empty(left.values())


def _zero_unless(conditions: list[Expr], value: Expr, scope: Scope) -> Expr:
    """`select(conditions, value, 0)`. A sum stays outermost, and is 0 anyway where it is empty."""
    if not isinstance(value, Reduce) or value.op != "sum":
        return guarded(conditions, value)
    others = (each for each in conditions if each not in scope.unless_empty(value.axes))
    return Reduce("sum", value.axes, guarded(others, value.body))


def _may_be_empty(node: Reduce, scope: Scope) -> bool:
    return any(scope.enter(node.axes[:n]).unless_empty([axis]) for n, axis in enumerate(node.axes))


def _flattened(
    operands: list[Expr], axes: list[Axis], inner: Scope
) -> tuple[list[Expr], list[Axis], Scope]:
    """Opens the factors that are themselves sums of products over a box that is never empty."""
    flat: list[Expr] = []
    pending = operands[::-1]
    while pending:
        operand = pending.pop()
        if (
            isinstance(operand, Reduce)
            and operand.op == "sum"
            and len(flat) + len(pending) < LONGEST_CHAIN
            and not peel(operand.body)[0]
            and not any(axis.free for axis in operand.axes)
            and not inner.unless_empty(operand.axes)
        ):
            operand = apart(operand, inner.ranges)
            axes, inner = [*axes, *operand.axes], inner.enter(operand.axes)
            pending += factors(operand.body)[::-1]
        else:
            flat.append(operand)
    return flat, axes, inner
