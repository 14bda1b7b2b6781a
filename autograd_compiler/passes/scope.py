"""Where an expression is evaluated: inside which loops, and under which conditions.

A pass that moves or rewrites an expression needs both. `X[i-1]` is in range only under the
`select(i >= 1, …)` around it, and costs as many loads as its loops have steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from autograd_compiler.ir import bounds
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Axis, Expr, Reduce
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.ir.sets import negate
from autograd_compiler.passes.build import map_definitions
from autograd_compiler.passes.guards import apart, is_implied, reads_in_range
from autograd_compiler.passes.terms import contains

DIVISIONS = ("//", "%", "truncating_divide")  # on int data, these fail on a zero divisor


class Scope(Node):
    axes: tuple[Axis, ...]  # outermost first
    guards: tuple[Expr, ...] = ()
    depths: tuple[int, ...] = ()  # for each guard, how many of the axes are outside it

    @cached_property
    def ranges(self) -> dict[str, Axis]:
        return bounds.ranges_of(self.axes)

    @cached_property
    def narrowed(self) -> dict[str, Axis]:
        """The ranges, with each constant one cut down by guards such as `i < 8`."""
        ranges = dict(self.ranges)
        for guard in self.guards:
            match guard:
                case ex.Constraint(ix.Index([(ix.Var(name), 1 | -1 as sign)], offset), False):
                    start, stop = ranges[name].start.value, ranges[name].stop.value
                    if start is not None and stop is not None:
                        ends = (
                            (max(start, -offset), stop)
                            if sign > 0
                            else (start, min(stop, offset + 1))
                        )
                        ranges[name] = Axis(name, *map(ix.constant, ends))
        return ranges

    def enter(self, axes: Iterable[Axis]) -> Scope:
        return Scope((*self.axes, *axes), self.guards, self.depths)

    def given(self, condition: Expr) -> Scope:
        new = ex.conjuncts(condition)
        return Scope(self.axes, (*self.guards, *new), self.depths + (len(self.axes),) * len(new))

    def guards_with(self, standing_for: Iterable[tuple[Axis, Expr]]) -> list[Expr]:
        """The guards, and conditions that stand for axes, in the order that they are met.

        `length[n] >= 1` may be what keeps the read of a guard inside that loop in range.
        """
        placed = [(self.axes.index(axis) + 0.5, condition) for axis, condition in standing_for]
        placed += zip(self.depths, self.guards, strict=True)
        return [condition for _, condition in sorted(placed, key=lambda pair: pair[0])]

    def proves(self, condition: Expr) -> bool:
        known = condition is ex.TRUE or condition in self.guards
        return known or is_implied(condition, self.guards, self.ranges)

    def proves_within(self, index: ix.Index, extent: ix.Index) -> bool:
        return all(map(self.proves, ex.within(index, 0, extent)))

    def unless_empty(self, axes: Iterable[Axis]) -> list[Expr]:
        """The conditions, not yet proved here, under which none of the axes is empty."""
        conditions = (ex.at_least(axis.extent, 1) for axis in axes)
        return [condition for condition in conditions if not self.proves(condition)]


def scope_of(definition: Definition) -> Scope:
    return Scope(definition.axes)


Visit = Callable[[Expr, Scope], Expr]


def descend(node: Expr, scope: Scope, visit: Visit) -> Expr:
    """Rebuilds the node from what `visit` makes of each value directly in it, in its own scope.

    A reduction whose index hides an outer one is renamed, so a scope never has a name twice.
    """
    match node:
        case Apply("select", (condition, then, otherwise)):
            condition = visit(condition, scope)
            if condition is ex.TRUE or condition is ex.FALSE:
                return visit(then if condition is ex.TRUE else otherwise, scope)
            then = visit(then, scope.given(condition))
            if not isinstance(otherwise, ex.Const):
                otherwise = visit(otherwise, scope.given(negate(condition)))
            return Apply("select", (condition, then, otherwise))
        case Apply("&&", (left, right)):
            left = visit(left, scope)
            return left if left is ex.FALSE else ex.all_of((left, visit(right, scope.given(left))))
        case Apply("||", (left, right)):
            left = visit(left, scope)
            return Apply("||", (left, visit(right, scope.given(negate(left)))))
        case Apply(op, args):
            return Apply(op, tuple([visit(arg, scope) for arg in args]))
        case Reduce():
            node = apart(node, scope.ranges)
            axes = []
            for axis in node.axes:
                axes.append(
                    _Lookups(scope, visit).axis(axis) if contains(axis, ix.Lookup) else axis
                )
                scope = scope.enter(axes[-1:])
            return Reduce(node.op, tuple(axes), visit(node.body, scope))
    return _Lookups(scope, visit).rewrite_expr(node) if contains(node, ix.Lookup) else node


class _Lookups(Mutator):
    """Visits the values that stand inside subscripts."""

    def __init__(self, scope: Scope, visit: Visit) -> None:
        super().__init__()
        self.scope, self.visit = scope, visit

    def rewrite_atom(self, atom: ix.Atom) -> ix.Index:
        if isinstance(atom, ix.Lookup):
            return ex.lookup(self.visit(atom.value, self.scope))
        return super().rewrite_atom(atom)


def evaluations(
    root: Expr, scope: Scope, wanted: Callable[[Expr], bool] = lambda _: True
) -> Iterator[tuple[Expr, Scope]]:
    """Each wanted value under the root, once for each scope that it is evaluated in."""
    seen: set[tuple[Expr, Scope]] = set()
    pending: list[tuple[Expr, Scope]] = []

    def note(node: Expr, scope: Scope) -> Expr:
        if (node, scope) not in seen and wanted(node):
            seen.add((node, scope))
            pending.append((node, scope))
        return node

    note(root, scope)
    while pending:
        found = pending.pop()
        yield found
        descend(*found, note)


def is_total(root: Expr, scope: Scope) -> bool:
    """Whether the value is proved to read in range, and never to fail, anywhere in the scope."""
    if contains(root, ix.Checked) or _divides_by_unknown(root):
        return False
    return reads_in_range(root, scope.guards, scope.ranges)


def _divides_by_unknown(root: Expr) -> bool:
    for node in walk(root):
        match node:
            case ix.Quotient(_, divisor) | ix.Remainder(_, divisor) if not divisor.value:
                return True
            case Apply(op, (_, by)) if op in DIVISIONS:
                if not (isinstance(by, ex.Const) and by.value):
                    return True
    return False


class Rewriter:
    """A pass that rewrites each value in its scope, and remembers the results."""

    def __init__(self) -> None:
        self._done: dict[tuple[Expr, Scope], Expr] = {}

    def visit(self, node: Expr, scope: Scope) -> Expr:
        if (node, scope) not in self._done:
            self._done[node, scope] = self.rewrite(descend(node, scope, self.visit), scope)
        return self._done[node, scope]

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        """What to put for a node whose parts have been rewritten."""
        raise NotImplementedError

    def definition(self, node: Definition) -> Definition:
        return Definition(node.tensor, node.indices, self.visit(node.body, scope_of(node)))

    def program(self, program: Program) -> Program:
        return map_definitions(program, self.definition)
