"""Changes of a nest's indices that leave what it computes alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from math import gcd

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, Tighten, nonnegative
from autograd_compiler.ir.expr import Axis, Constraint, Expr, Read, Reduce
from autograd_compiler.ir.index import ONE, ZERO, Index, var
from autograd_compiler.ir.mutator import Mutator, Replace, substitute_index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.schedule.facts import SEARCHES, guard_of
from autograd_compiler.schedule.plan import Nest, rewrite_nest

LONGEST_PERIOD = 8


class _Reindex(Mutator):
    def __init__(self, values: Mapping[str, Index], axes: Mapping[str, Iterable[Axis]]) -> None:
        super().__init__()
        self.values, self.new_axes = values, axes

    def axes(self, old: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(new for a in old for new in self.new_axes.get(a.name, [self.axis(a)]))

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if isinstance(atom, ix.Var):
            return self.values.get(atom.name, atom.alone)
        return super().rewrite_atom(atom)

    def rewrite_expr(self, node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return super().rewrite_expr(node)
        axes, body = self.axes(node.axes), self.expr(node.body)
        return Reduce(node.op, axes, body) if axes else body


def reindex(nest: Nest, values: Mapping[str, Index], axes: Mapping[str, Iterable[Axis]]) -> Nest:
    """Replaces each named index by a value, and its axis, wherever that is, by some new ones."""
    change = _Reindex(values, axes)
    return replace(rewrite_nest(nest, change), axes=change.axes(nest.axes))


def tighten(nest: Nest, around: Ranges) -> Nest:
    return rewrite_nest(nest, Tighten({**around, **{axis.name: axis for axis in nest.axes}}))


def searched(nest: Nest) -> set[str]:
    """The indices whose values an `argmax` or `argmin` reports, and which must stay as they are."""
    nodes = walk(*nest.expressions)
    return {n.axes[0].name for n in nodes if isinstance(n, Reduce) and n.op in SEARCHES}


def normalise(nest: Nest, around: Ranges) -> Nest:
    """Starts every axis at zero, drops those of one point, and joins those that run on."""
    fixed = searched(nest)
    for name in list(nest.ranges):
        axis = nest.ranges.get(name)  # it is gone if an index has decided a `select` around it
        if axis is None or name in fixed:
            continue
        if axis.extent is ONE:
            nest = reindex(nest, {name: axis.start}, {name: ()})
        elif axis.start is not ZERO and axis.start.free <= around.keys():
            shifted = Axis(name, ZERO, axis.extent)
            nest = reindex(nest, {name: var(name) + axis.start}, {name: [shifted]})
    nest = tighten(nest, around)
    while joined := _join_any(nest, around):
        nest = joined
    return nest


def _join_any(nest: Nest, around: Ranges) -> Nest | None:
    nodes = list(walk(*nest.expressions))
    lists = [nest.axes, *(node.axes for node in nodes if isinstance(node, Reduce))]
    for outer, inner in dict.fromkeys(pair for axes in lists for pair in pairwise(axes)):
        together = all((outer, inner) in pairwise(a) for a in lists if outer in a or inner in a)
        if (
            together
            and outer.start is inner.start is ZERO
            and nonnegative(inner.stop, around)
            and (joined := _join(nest, outer, inner))
        ):
            return joined
    return None


def _join(nest: Nest, outer: Axis, inner: Axis) -> Nest | None:
    """Runs `X[n,p,q]` as `X[n,q]` over a longer row, if `p` and `q` occur in no other way."""
    names = {outer.name, inner.name}
    views: dict[Expr, Expr] = {}
    for read in (*nest.reads, *nest.writes):
        using = [n for n, subscript in enumerate(read.subscripts) if subscript.free & names]
        if not using:
            continue
        at, shape = using[0], read.tensor.shape
        row = read.subscripts[at] - var(outer.name)
        if using != [at, at + 1] or row.free & names or read.subscripts[at + 1].bare != inner.name:
            return None
        if shape[at + 1] is not inner.stop:
            return None
        view = read.tensor.replace(shape=(*shape[:at], shape[at] * inner.stop, *shape[at + 2 :]))
        subscript = row * inner.stop + var(inner.name)
        views[read] = view[(*read.subscripts[:at], subscript, *read.subscripts[at + 2 :])]
    if any(axis.free & names for axis in nest.ranges.values()):
        return None
    if any(_used_outside(root, views, names, set()) for root in nest.expressions):
        return None
    longer = Axis(inner.name, ZERO, outer.stop * inner.stop)
    return reindex(rewrite_nest(nest, Replace(views)), {}, {outer.name: (), inner.name: [longer]})


def _used_outside(node: Node, reads: Mapping[Expr, Expr], names: set[str], seen: set[Node]) -> bool:
    if node in seen or isinstance(node, Read) and node in reads:
        return False
    seen.add(node)
    if isinstance(node, ix.Var):
        return node.name in names
    return any(_used_outside(child, reads, names, seen) for child in node.children)


def split_quotients(nest: Nest, around: Ranges) -> Nest:
    """Runs `X[i//16, i%16]` as `X[a,b]` over two axes, where 16 divides the extent."""
    if any(store.reduction for store in nest.stores):
        return nest  # the two indices would share a subscript of the target, as a scatter's do
    for _ in nest.ranges:
        nodes = walk(*nest.expressions)
        for division in (node for node in nodes if isinstance(node, ix.Quotient | ix.Remainder)):
            axis, by = nest.ranges.get(division.dividend.bare or ""), division.divisor
            whole = axis and (by.value or 0) > 1 and axis.start is axis.stop % by is ZERO
            if axis and whole and axis.name not in searched(nest):
                rows = Axis(fresh_name(f"{axis.name}'row", nest.ranges), ZERO, axis.stop // by)
                value = {axis.name: var(rows.name) * by + var(axis.name)}
                nest = reindex(nest, value, {axis.name: [rows, axis.replace(stop=by)]})
                nest = tighten(nest, around)
                break
    return nest


def split_residues(nest: Nest, around: Ranges) -> tuple[Nest, dict[str, int]]:
    """Steps over the terms that a divisibility guard rules out. Also gives each index's period.

    The gradient of a strided convolution sums over the taps `r` with `(h - r)%2 == 0`. Writing `h`
    as `2*h + a` and `r` as `2*r + a` leaves a dense convolution for each phase `a`.
    """
    periods: dict[str, int] = {}
    while found := _divisibility(nest, periods):
        dividend, period, name, tap = found
        periods[name] = period
        phase = Axis(f"{name}'phase", ZERO, ix.constant(period))
        rest = dividend - var(tap) * dividend.coefficient(tap)
        rest = substitute_index(rest, {name: var(phase.name)})
        wanted = rest * -pow(dividend.coefficient(tap), -1, period)
        firsts = {name: var(phase.name), tap: wanted - wanted // period * period}
        values = {index: var(index) * period + first for index, first in firsts.items()}
        # In a triangle, the tap's range depends on the index too.
        stops = {index: substitute_index(nest.ranges[index].stop, values) for index in firsts}
        axes = {
            index: [Axis(index, ZERO, (stops[index] - first + period - 1) // period)]
            for index, first in firsts.items()
        }
        nest = reindex(nest, values, axes | {name: [phase, *axes[name]]})
        nest = tighten(nest, around)
    return nest, periods


def _divisibility(nest: Nest, done: Mapping[str, int]) -> tuple[Index, int, str, str] | None:
    """A guard on all the terms: its dividend and divisor, the nest's index in it, and the sum's."""
    own = {axis.name for axis in nest.axes if axis.name not in done}
    totals = [node for node in walk(*nest.expressions) if isinstance(node, Reduce)]
    for guard in (guard for total in totals for guard in guard_of(total)[0]):
        atom = guard.index.atom if isinstance(guard, Constraint) and guard.equality else None
        if not (isinstance(atom, ix.Remainder) and 1 < (atom.divisor.value or 0) <= LONGEST_PERIOD):
            continue
        dividend, period = atom.dividend, atom.divisor.offset
        indices = sorted(dividend.free & nest.ranges.keys(), key=lambda name: name not in own)
        if len(indices) != 2 or indices[0] not in own or not ix.is_linear(dividend):
            continue
        name, tap = indices
        summing = [total for total in totals if nest.ranges[tap] in total.axes]
        guarded = summing and all(guard in guard_of(total)[0] for total in summing)
        whole = all(nest.ranges[index].start is ZERO for index in indices)
        if guarded and whole and gcd(dividend.coefficient(tap), period) == 1:
            return dividend, period, name, tap
    return None
