"""A sum over all that comes before an index, or after it, as a scan: linear work, not quadratic.

Y[i] = sum[j in 0:i+1](X[j])    becomes    scan i { Y[i] = select(i >= 1, Y[i-1], 0) + X[i]; }
"""

from __future__ import annotations

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import nonnegative, ranges_of
from autograd_compiler.ir.expr import Axis, Expr, Reduce
from autograd_compiler.ir.mutator import substitute, substitute_index
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.passes.build import expand_definitions
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import apart, guarded, is_arithmetic, is_gathered_sum, peel
from autograd_compiler.passes.scope import scope_of
from autograd_compiler.passes.solver.summation import Summation, as_written
from autograd_compiler.passes.terms import summed

SHORTEST_SCAN = 32  # a shorter triangle costs less than steps that wait for one another


def scan_running_sums(program: Program, model: Model) -> Program:
    """It looks at whole definitions, so `share` goes first."""

    def rewrite(definition: Definition, scan: Scan | None) -> list[Statement]:
        found = (_as_scan(definition, axis, model) for axis in definition.axes if not scan)
        return [next(filter(None, found), definition)]

    return expand_definitions(program, rewrite)


def _as_scan(definition: Definition, step: Axis, model: Model) -> Scan | None:
    total = definition.body
    if not is_gathered_sum(total) or definition.tensor.version:
        return None
    if step.name in peel(total.body)[1].free:
        return None
    total = _masks_as_ranges(apart(total, definition.indices), step.name, definition)
    if not is_gathered_sum(total) or step.name in total.body.free:
        return None
    moving = [axis for axis in total.axes if step.name in axis.free]
    if len(moving) != 1 or model.box([step.name], scope_of(definition)) < SHORTEST_SCAN:
        return None
    axis, index = as_written(moving[0]), ix.var(step.name)
    others = [each for each in total.axes if each is not moving[0]]
    if any(each.free for each in others) or not is_arithmetic(axis):
        return None
    if not axis.start.free and not (axis.stop - index).free:
        reverse, newest, first = False, axis.stop - 1, ix.ZERO
    elif not axis.stop.free and not (axis.start - index).free:
        reverse, newest, first = True, axis.start, step.stop - 1
    else:
        return None
    if not nonnegative(1 - substitute_index(axis.extent, {step.name: first}), {}):
        return None  # the first step has several terms already
    earlier = {step.name: index + (1 if reverse else -1)}
    has_earlier = ex.at_least(step.stop - 2, index) if reverse else ex.at_least(index, 1)
    so_far = guarded([has_earlier], substitute(definition.element, earlier))
    term = summed(others, substitute(total.body, {axis.name: newest}))
    body = so_far + guarded([ex.at_least(axis.extent, 1)], term)
    return Scan(step.name, step.stop, reverse, (definition.replace(body=body),))


def _masks_as_ranges(total: Reduce, step: str, definition: Definition) -> Expr:
    """`sum[j](select(j <= i, x, 0))` as `sum[j in 0:i+1](x)`."""
    guards, term = peel(total.body)
    bounds = (g for g in guards if isinstance(g, ex.Constraint) and not g.equality)
    if not (masks := tuple(g for g in bounds if step in g.free and is_arithmetic(g))):
        return total
    others = tuple(guard for guard in guards if guard not in masks)
    return Summation(ranges_of(definition.axes), total.axes, others, term, masks).expression()
