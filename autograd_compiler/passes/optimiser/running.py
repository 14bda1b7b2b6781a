"""A sum or product of all that comes before an index, or after it, in linear time.

Y[i] = sum[j in 0:i+1](X[j])    becomes    scan i { Y[i] = select(i >= 1, Y[i-1], 0) + X[i]; }
"""

from __future__ import annotations

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import nonnegative, ranges_of
from autograd_compiler.ir.expr import Axis, Const, Expr, Reduce
from autograd_compiler.ir.mutator import substitute, substitute_index
from autograd_compiler.ir.ops import REDUCTIONS
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.passes.build import expand_definitions
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import (
    apart,
    guarded,
    is_arithmetic,
    is_scatter,
    peel,
)
from autograd_compiler.passes.scope import scope_of
from autograd_compiler.passes.solver.summation import Summation, as_written

SHORTEST_SCAN = 32  # a shorter triangle costs less than steps that wait for one another


def scan_running_totals(program: Program, model: Model) -> Program:
    """It looks at whole definitions, so `share` goes first."""

    def rewrite(definition: Definition, scan: Scan | None) -> list[Statement]:
        found = None if scan else as_scan(definition)
        is_long = found and model.box([found.index], scope_of(definition)) >= SHORTEST_SCAN
        return [found if found and is_long else definition]

    return expand_definitions(program, rewrite)


def as_scan(definition: Definition) -> Scan | None:
    """The definition as a scan, if each element is its neighbour with one more term or factor."""
    total = definition.body
    if not isinstance(total, Reduce) or total.op not in ("sum", "prod"):
        return None
    if is_scatter(total) or definition.tensor.version:
        return None
    total = apart(total, definition.indices)
    steps = (axis for axis in definition.axes if axis.name not in peel(total.body)[1].free)
    return next(filter(None, (_along(step, definition, total) for step in steps)), None)


def _along(step: Axis, definition: Definition, whole: Reduce) -> Scan | None:
    total = _masks_as_ranges(whole, step.name, definition) if whole.op == "sum" else whole
    if not isinstance(total, Reduce) or total.op != whole.op or step.name in total.body.free:
        return None
    moving = [axis for axis in total.axes if axis.free]
    if [axis.free for axis in moving] != [{step.name}] or not is_arithmetic(moving[0]):
        return None
    axis, index = as_written(moving[0]), ix.var(step.name)
    if not axis.start.free and not (axis.stop - index).free:
        reverse, newest, first = False, axis.stop - 1, ix.ZERO
    elif not axis.stop.free and not (axis.start - index).free:
        reverse, newest, first = True, axis.start, step.stop - 1
    else:
        return None
    if not nonnegative(1 - substitute_index(axis.extent, {step.name: first}), {}):
        return None  # the first step has several terms already

    identity = Const(REDUCTIONS[total.op].identity)
    earlier = substitute(definition.element, {step.name: index + (1 if reverse else -1)})
    has_earlier = ex.at_least(step.stop - 2, index) if reverse else ex.at_least(index, 1)
    term = substitute(total.body, {axis.name: newest})
    if others := tuple(each for each in total.axes if not each.free):
        term = Reduce(total.op, others, term)
    parts = (
        guarded([has_earlier], earlier, identity),
        guarded([ex.at_least(axis.extent, 1)], term, identity),
    )
    body = ex.apply("+" if total.op == "sum" else "*", *parts)
    return Scan(step.name, step.stop, reverse, (definition.replace(body=body),))


def _masks_as_ranges(total: Reduce, step: str, definition: Definition) -> Expr:
    """`sum[j](select(j <= i, x, 0))` as `sum[j in 0:i+1](x)`."""
    guards, term = peel(total.body)
    bounds = (g for g in guards if isinstance(g, ex.Constraint) and not g.equality)
    if not (masks := tuple(g for g in bounds if step in g.free and is_arithmetic(g))):
        return total
    others = tuple(guard for guard in guards if guard not in masks)
    return Summation(ranges_of(definition.axes), total.axes, others, term, masks).expression()
