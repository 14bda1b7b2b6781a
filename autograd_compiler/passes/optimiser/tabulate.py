"""Turning a part of a statement into a table of its values, if that can be done safely.

The table is filled over a whole box of indices, which may be more than the statement evaluated.
So either the part is proved to read in range and never to fail anywhere in the box, or it takes
the conditions around it along.
"""

from __future__ import annotations

from dataclasses import dataclass

from autograd_compiler.ir import bounds
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.scope import Scope, is_total
from autograd_compiler.passes.terms import contains, reads_in

MOST_SLACK = 1.25  # how much longer than what is used of it a table's axis may be made


@dataclass(frozen=True)
class Table:
    """The part is `T[subscripts]`, where `T[axes] = body`."""

    axes: tuple[Axis, ...]
    body: Expr
    subscripts: tuple[ix.Index, ...]


def tabulate(
    node: Expr, scope: Scope, layout: list[str], model: Model, keeps_axes: bool
) -> Table | None:
    """`layout` orders the node's indices. `keeps_axes` is for a table that must fit into a scan."""
    boxes = [_box((scope.ranges if keeps_axes else scope.narrowed)[name], scope) for name in layout]
    axes = [axis for axis in boxes if axis]
    if len(axes) < len(layout):
        return None
    if not keeps_axes and (slid := _slid(node, axes, scope, model)):
        return slid
    if not is_total(node, Scope(tuple(axes))):
        conditions = _conditions(node, axes, scope)
        usable = [condition for condition in conditions if condition.free <= node.free]
        reads_data = any(contains(axis, ix.Lookup) for axis in scope.axes)
        nothing = ex.IndexValue(ix.ZERO) if ex.is_integer(node) else ex.NOUGHT
        node = ex.select(ex.all_of(usable), node, nothing)
        if (reads_data or usable != conditions) and not is_total(node, Scope(tuple(axes))):
            return None
    return _from_zero(node, axes, {})


def _box(axis: Axis, scope: Scope) -> Axis | None:
    """A range that covers the axis for every value of the outer indices."""
    start = bounds.bound(axis.start, scope.ranges, upper=False)
    stop = bounds.bound(axis.stop, scope.ranges, upper=True)
    if start is None or stop is None or contains(Axis(axis.name, start, stop), ix.Lookup):
        return None
    return Axis(axis.name, start, stop)


def _conditions(node: Expr, box: list[Axis], scope: Scope) -> list[Expr]:
    """What must hold, within the box, for the node to be evaluated in the scope."""
    whole = Scope(tuple(box))

    def reached(axis: Axis) -> list[Expr]:
        if axis.name not in node.free:
            return whole.unless_empty([axis])
        return ex.within(ix.var(axis.name), axis.start, axis.stop) if axis.free else []

    return scope.guards_with((axis, each) for axis in scope.axes for each in reached(axis))


def _from_zero(body: Expr, axes: list[Axis], subscripts: dict[str, ix.Index]) -> Table:
    shapes = {extent for read in reads_in(body) for extent in read.tensor.shape}

    def never_negative(extent: ix.Index) -> ix.Index:
        is_known = extent in shapes or bounds.nonnegative(extent, {})
        return extent if is_known else ix.maximum(extent, 0)

    shifts = {a.name: ix.var(a.name) + a.start for a in axes if a.start is not ix.ZERO}
    return Table(
        tuple(Axis(axis.name, ix.ZERO, never_negative(axis.extent)) for axis in axes),
        substitute(body, shifts),
        tuple(subscripts.get(axis.name, ix.var(axis.name)) - axis.start for axis in axes),
    )


def _slid(node: Expr, axes: list[Axis], scope: Scope, model: Model) -> Table | None:
    """Tabulates over a subscript where the node uses some indices through that alone.

    `tanh(X[p+r])` is `T[p+r]` with `T[p] = tanh(X[p])`: one `tanh` an element, not one a tap.
    """
    subscripts: dict[str, ix.Index] = {}
    windows = {
        subscript: extent
        for read in reads_in(node)
        for subscript, extent in zip(read.subscripts, read.tensor.shape, strict=True)
        if subscript.free and not contains(subscript, ix.Lookup, ix.Checked)
    }
    for subscript, extent in windows.items():
        units = [axis for axis in axes if subscript.coefficient(axis.name) == 1]
        if not units or not subscript.free <= node.free - subscripts.keys():
            continue
        name, others = units[0].name, subscript.free - {units[0].name}
        # The whole of the tensor's axis, if it will do: then `f(X[i])` and `f(X[i+1])` are alike.
        axis: Axis | None = Axis(name, ix.ZERO, extent)
        if axis is units[0] and subscript.bare:
            continue
        if not scope.proves_within(subscript, extent):
            axis = _box(Axis(name, subscript, subscript + 1), scope) if others else None
        rest = subscript - ix.var(name)
        if axis is None or name in rest.free:
            continue
        moved = substitute(node, {name: ix.var(name) - rest})
        used = model.box(subscript.free, scope)
        if others.isdisjoint(moved.free) and model.steps(Scope((axis,))) <= MOST_SLACK * used:
            node, subscripts[name] = moved, subscript
            axes = [axis if old.name == name else old for old in axes if old.name not in others]
    if subscripts and is_total(node, Scope(tuple(axes))):
        return _from_zero(node, axes, subscripts)
    return None
