"""Keeps each subscript inside its axis: by a proof, a requirement on sizes or a run-time check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import sets
from autograd_compiler.ir.bounds import Ranges, bound, nonnegative, ranges_of
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.ir.node import Node
from autograd_compiler.ir.points import sizes_in, uses_data
from autograd_compiler.syntax.needs import Escape


@dataclass(frozen=True)
class Place:
    """Somewhere in a statement: the indices in scope, and the conditions that lead there."""

    ranges: Ranges
    guards: tuple[Expr, ...] = ()

    def given(self, condition: Expr) -> Place:
        return Place(self.ranges, (*self.guards, *ex.conjuncts(condition)))

    def inside(self, axis: Axis) -> Place:
        """An index may hide an outer one of its name; what was known of that one is dropped."""
        ranges = {n: a for n, a in self.ranges.items() if axis.name not in (n, *a.free)}
        guards = tuple(guard for guard in self.guards if axis.name not in guard.free)
        return Place(ranges if axis.name in axis.free else ranges | {axis.name: axis}, guards)

    def plainly(self, goal: Expr) -> bool:
        return sets.plainly_implies(self.guards, goal, self.ranges)


def confine(subscript: Index, extent: Index, place: Place) -> list[tuple[Expr, Escape]] | None:
    """What the sizes must meet for the subscript to stay in `0:extent`, each with how it would not.

    FALSE stands for a subscript that escapes whatever the sizes. None means that only a check at
    run time can tell.
    """
    found = []
    for goal in ex.within(subscript, 0, extent):
        if place.plainly(goal) or _quotient_fits(subscript, extent, place):
            continue
        guards = [guard for guard in place.guards if _is_on_indices(guard)]
        escapes = (*guards, sets.negate(goal))
        axes = sets.relevant_axes((*escapes, subscript), place.ranges)
        if uses_data(subscript, *axes) or _data_may_guard(subscript, place):
            if not (place.guards and sets.implies(place.guards, goal, place.ranges)):
                return None
            continue
        condition = _at_corner(goal, axes) if not guards else None
        if condition is None:
            condition = _by_solver(goal, guards, place.ranges)
        if condition is None:
            return None
        if condition is not ex.TRUE:
            found.append((condition, Escape(subscript, extent, tuple(axes), escapes)))
    return found


def _is_on_indices(condition: Expr) -> bool:
    if isinstance(condition, ex.Apply) and condition.op in ("&&", "||", "!"):
        return all(map(_is_on_indices, condition.args))
    return isinstance(condition, ex.Constraint) and not uses_data(condition)


def _data_may_guard(subscript: Index, place: Place) -> bool:
    """`i < length[n]` may keep `X[i+1]` in range, though nothing shows it. `X[i] > 0` cannot."""

    def tests(node: Node) -> bool:
        if isinstance(node, ex.Read) or node.free.isdisjoint(subscript.free):
            return False
        return isinstance(node, ix.Var) or any(map(tests, node.children))

    return any(tests(guard) for guard in place.guards if not _is_on_indices(guard))


def _quotient_fits(subscript: Index, extent: Index, place: Place) -> bool:
    """`k // N` is in `0:M` if `k` is in `0:M*N`, which is not affine."""
    atom = subscript.atom
    return (
        isinstance(atom, ix.Quotient)
        and nonnegative(atom.divisor, place.ranges)
        and all(map(place.plainly, ex.within(atom.dividend, 0, extent * atom.divisor)))
    )


def _at_corner(goal: Expr, axes: Sequence[Axis]) -> Expr | None:
    """A subscript that only rises or only falls with each index is worst at a corner."""
    assert isinstance(goal, ex.Constraint)
    room, ranges = goal.index, ranges_of(axes)
    # In a triangle, the corner exists only if the inner range is never empty.
    if not all(nonnegative(axis.extent - 1, ranges) for axis in axes if axis.extent.free):
        return None
    for axis in reversed(axes):
        least = bound(room, {axis.name: axis}, upper=False)
        ends = (substitute_index(room, {axis.name: end}) for end in (axis.start, axis.stop - 1))
        if least is None or least not in ends:
            return None
        room = least
    empty = sets.any_of(ex.at_least(0, axis.extent) for axis in axes if not axis.extent.free)
    if empty is not ex.TRUE and nonnegative(-room - 1, {}):
        return ex.FALSE
    return None if room.free else sets.any_of([ex.at_least(room, 0), empty])


def _by_solver(goal: Expr, guards: Sequence[Expr], ranges: Ranges) -> Expr | None:
    escapes = [*guards, sets.negate(goal)]
    if sets.is_empty(escapes, ranges):
        return ex.TRUE
    axes = sets.relevant_axes(escapes, ranges)
    if not sizes_in(*escapes, *axes):
        return None if sets.example(escapes, ranges) is None else ex.FALSE
    condition = sets.sizes_that_avoid(escapes, ranges)
    if condition is None:
        return None
    # Sizes that only help by making sure that the read never happens are no help.
    reached = [condition, *guards, *(ex.at_least(ix.var(a.name), a.start) for a in axes)]
    return ex.FALSE if sets.is_empty(reached, ranges) else condition
