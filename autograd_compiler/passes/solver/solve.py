"""Removes equalities from the guards of sums, which turns a scatter into a gather.

The gradient of a read `X[2*p+r]` is `dX[h] = sum[p,r](select(2*p+r == h, …, 0))`. That is right,
and solving makes it a sum over `r` alone. An equality that depends on data, such as `ids[n] == z`,
or whose gather would cost much more, stays: it runs as a scatter, at the forward kernel's cost.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, Tighten, in_range, ranges_of
from autograd_compiler.ir.expr import NOUGHT, Axis, Constraint, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator, index_names
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.build import Names, define_total, expand_definitions
from autograd_compiler.passes.guards import (
    apart,
    is_arithmetic,
    peel,
    reads_in_range,
    safety,
    scatter_index,
)
from autograd_compiler.passes.solver.equation import ReplaceAtoms, Solution, UseEquation
from autograd_compiler.passes.solver.summation import Summation, count, is_small
from autograd_compiler.passes.solver.windows import shortened
from autograd_compiler.passes.terms import addends, total

GATHER_ALLOWANCE = 8  # a gather is vectorised, so it may take this many steps for a scatter's one
MOST_SPLITS = 6  # of `min` and `max` in one sum: enough to clamp three axes at both ends


def solve(program: Program) -> Program:
    names = Names(program)
    return expand_definitions(program, lambda each, _: solve_definition(each, names))


def solve_definition(definition: Definition, names: Names) -> list[Definition]:
    body = _Solve(ranges_of(definition.axes)).expr(definition.body)
    if body is definition.body:
        return [definition]
    return define_total(definition.tensor, definition.indices, addends(body), names)


class _Solve(Mutator):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges

    def rewrite_expr(self, node: Expr) -> Expr:
        if not isinstance(node, ex.Reduce):
            return super().rewrite_expr(node)
        own = apart(node, self.ranges)
        body = _Solve({**self.ranges, **ranges_of(own.axes)}).expr(own.body)
        if body is not own.body:
            node = own = ex.Reduce(own.op, own.axes, body)
        if node.op != "sum" or not peel(body)[0]:
            return node
        given = Summation(self.ranges, own.axes, *peel(body))
        return node if _is_solved(given) else total(solve_sum(given))


def _is_solved(given: Summation) -> bool:
    boxed = given.boxed()
    return not (_renamed(given) or _cases(boxed) or _simpler(_tightened(boxed)))


def solve_sum(given: Summation) -> list[Expr]:
    """Terms that add up to the given sum."""
    while renamed := _renamed(given):
        given = renamed
    terms, unsolved = [], [given.boxed()]
    while unsolved:
        current = _tightened(unsolved.pop())
        if cases := _cases(current):
            unsolved += reversed(cases)
        elif simpler := _simpler(current):
            unsolved.append(simpler)
        elif (term := current.expression()) is not NOUGHT:
            terms.append(term)
    return terms


def _equations(given: Summation) -> list[Constraint]:
    return [
        guard
        for guard in given.guards
        if isinstance(guard, Constraint) and guard.equality and guard.free & given.names
    ]


def _tightened(given: Summation) -> Summation:
    guards = ex.conjuncts(ex.all_of(map(Tighten(given.ranges).expr, given.guards)))
    return replace(given, guards=tuple(sorted(guards, key=safety)))


def _renamed(given: Summation) -> Summation | None:
    """Solves the commonest equations, `k == z` where `z` needs no guard, all at once."""
    values: dict[str, Index] = {}
    for equation in _equations(given):
        for axis in given.axes:
            value = ix.var(axis.name) - equation.index * equation.index.coefficient(axis.name)
            is_rename = value.bare in given.outer and not axis.free
            if is_rename and in_range(value - axis.start, axis.extent, given.outer):
                values.setdefault(axis.name, value)
    return given.eliminated(values) if values else None


def _cases(given: Summation) -> list[Summation]:
    """Splits `max(p-1, 0) == z` in two: where `p-1 >= 0`, and where it is not."""
    affine = [e for e in _equations(given) if is_arithmetic(e) and e.free.isdisjoint(given.pinned)]
    extremes = [n for n in walk(*affine) if isinstance(n, ix.Extreme) and n.free & given.names]
    if not 0 < len(extremes) <= MOST_SPLITS:
        return []
    atom = next(a for a in extremes if not any(b in extremes for b in walk(*a.children)))
    first, second = sorted((atom.left, atom.right), key=lambda side: not side.free)
    wins = ex.at_least(first, second) if atom.op == "max" else ex.at_least(second, first)
    cases = []
    for side, limit in ((first, wins), (second, ex.at_least(-1, wins.index))):
        case = given.rewritten(ReplaceAtoms({atom: side}))
        cases.append(replace(case, limits=(*case.limits, limit)))
    return cases


def _simpler(given: Summation) -> Summation | None:
    """The sum with one equation fewer, or over fewer values."""
    for equation in sorted(_equations(given), key=lambda e: _urgency(given, e)):
        if solved := _solved(given, equation):
            return solved
    return shortened(given)


def _unknowns(given: Summation, equation: Constraint) -> list[Axis]:
    """The indices that can be solved for: not `n` in `ids[n] + k == z`."""
    held = given.pinned
    for node in walk(equation):
        if isinstance(node, ix.Lookup | ix.Checked):
            held |= node.free
    return [axis for axis in given.axes if axis.name in equation.free - held]


def _urgency(given: Summation, equation: Constraint) -> tuple[int, int]:
    unknowns = _unknowns(given, equation)
    if scatter_index(equation, given.names, given.outer):
        return 1, len(unknowns)
    # `k == at[n]` picks one of many terms. Only a small window is better gathered and compared.
    return 2 if is_arithmetic(equation) or is_small(unknowns) else 0, len(unknowns)


def _solved(given: Summation, equation: Constraint) -> Summation | None:
    unknowns = _unknowns(given, equation)
    solved_for = {axis.name for axis in unknowns}
    target = scatter_index(equation, given.names, given.outer)
    if not unknowns or target and solved_for != equation.free & given.names:
        return None
    taken = index_names(given.value, *given.guards, *given.axes) | set(given.outer)
    known = {name: axis for name, axis in given.ranges.items() if name not in solved_for}
    solution = Solution(unknowns, known, taken)
    if not solution.solve(equation.index):
        return None
    summed = given.names | solution.axes.keys()
    if any(scatter_index(guard, summed, given.outer) for guard in solution.guards):
        return None
    if not _pays(unknowns, list(solution.axes.values()), given.outer[target] if target else None):
        return None

    position = given.guards.index(equation)
    before, after = given.guards[:position], given.guards[position + 1 :]
    if not is_arithmetic(equation):
        # The solution reads data, so all that will hold it must wait until the equation's turn.
        waiting = [guard for guard in (*given.limits, *before) if guard.free & solved_for]
        limits, before = (
            tuple(g for g in part if g not in waiting) for part in (given.limits, before)
        )
        given, after = replace(given, limits=limits), (*waiting, *after)
        unguarded = waiting or any(axis.free for axis in unknowns)
        if unguarded and not reads_in_range(ex.all_of([*before, equation]), limits, known):
            return None
    shorten = UseEquation(equation.index, solved_for)
    before, after = (tuple(map(shorten.expr, guards)) for guards in (before, after))
    given = replace(given.rewritten(shorten), guards=(*before, *solution.guards, *after))
    new = [axis for name, axis in solution.axes.items() if name not in solved_for]
    return given.eliminated(solution.values, new)


def _pays(before: list[Axis], after: list[Axis], target: Axis | None) -> bool:
    steps, steps_after = count(before), count(after)
    if target is None:
        fewer = steps_after is not None and steps_after < (inf if steps is None else steps)
        return fewer or len(after) < len(before)
    elements = target.extent.value
    if steps is None or steps_after is None or elements is None:
        return len(after) <= len(before)
    return steps_after * elements <= GATHER_ALLOWANCE * (steps + elements)
