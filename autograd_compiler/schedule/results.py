"""Stages a result: computes it into a tensor of its own, and copies from that afterwards.

That lets the vector index be contiguous where it is not in the target, and lets blocks add up a
reduction before an expression uses it.
"""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.ir.expr import (
    NOUGHT,
    Apply,
    Axis,
    Constraint,
    Expr,
    IndexValue,
    Read,
    all_of,
    conjuncts,
)
from autograd_compiler.ir.index import ZERO, Index, constant, var
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.schedule.facts import can_cut, outer_reductions
from autograd_compiler.schedule.plan import Nest, Store, fill, rewrite_nest
from autograd_compiler.schedule.profile import Region, colliding, separates
from autograd_compiler.schedule.site import Site


def stage_result(
    site: Site, nest: Nest, summed: Region, last: str | None = None, period: int = 1
) -> tuple[list[Nest], Nest, Nest]:
    """The nests to run first, the one that does the work, and the one that uses its result.

    It stages the reductions over `summed`, which in a block need no longer be the largest.
    The index `last` is contiguous in the new tensors, in steps of `period`.
    """
    if colliding(nest):
        return _stage_scatter(site, nest, last)
    places: list[tuple[Index, Index]] = []
    for axis in sorted(nest.axes, key=lambda axis: axis.name == last):
        index, width = var(axis.name), site.room(axis.stop, nest.axes)
        if axis.name == last and period > 1:
            places.append((index % period, constant(period)))
            index, width = index // period, (width + period - 1) // period
        places.append((index, width))
    totals: dict[Expr, Read] = {}
    outer = outer_reductions(*(store.value for store in nest.stores), lazy_too=True)
    for node in (node for node in outer if tuple(axis.name for axis in node.axes) == summed):
        tensor = site.temporary(nest.writes[0].tensor, node.op, (width for _, width in places))
        totals[node] = tensor[(index for index, _ in places)]
    work = replace(nest, stores=tuple(Store(target, node) for node, target in totals.items()))
    return [], work, replace(rewrite_nest(nest, Replace(totals)), comment="")


def _stage_scatter(site: Site, nest: Nest, last: str | None) -> tuple[list[Nest], Nest, Nest]:
    (store,) = nest.stores
    axes, whole, places = cover(nest, store)
    order = sorted(range(len(axes)), key=lambda n: axes[n].name == last)
    shape = (site.room(axes[n].stop, nest.axes) for n in order)
    tensor = site.temporary(whole.tensor, "sum", shape)
    work = replace(nest, stores=(replace(store, target=tensor[(places[n] for n in order)]),))
    total = tensor[(var(axes[n].name) for n in order)]
    finish = Nest(axes, (Store(whole, total, store.reduction),), guard_over(nest, axes))
    return [fill(tensor, NOUGHT)], work, finish


def cover(nest: Nest, store: Store) -> tuple[tuple[Axis, ...], Read, list[Index]]:
    """Axes over all that a store can reach, the element at them, and where on them it stores."""
    target, own = store.target, {axis.name: axis for axis in nest.axes}
    if not colliding(nest):
        axes = sorted(nest.axes, key=lambda axis: position(target, axis.name))
        return tuple(axes), target, [var(axis.name) for axis in axes]
    axes, subscripts, places = [], list(target.subscripts), []
    for n, subscript in enumerate(target.subscripts):
        names = sorted(subscript.free & own.keys())
        axis = next((own[name] for name in names if separates(subscript, name, own)), None)
        if axis and axis not in axes and can_cut(axis) and axis.free.isdisjoint(own):
            axes.append(axis)
            places.append(var(axis.name))
        elif names:
            axes.append(Axis(f"x'{n}", ZERO, target.tensor.shape[n]))
            places.append(subscript)
            subscripts[n] = var(axes[-1].name)
    return tuple(axes), target.tensor[subscripts], places


def guard_over(nest: Nest, axes: tuple[Axis, ...]) -> Expr:
    """The nest's limits that still apply on the axes of a `cover`.

    The cover of `Y[ids[q], n + shift[0]]` keeps its second subscript, which only the guard holds
    inside `Y`.
    """
    gone = {axis.name for axis in nest.axes if axis not in axes}
    limits = (part for part in conjuncts(nest.guard) if _is_limit(part))
    return all_of(limit for limit in limits if limit.free.isdisjoint(gone))


def _is_limit(condition: Expr) -> bool:
    match condition:
        case Apply("==" | "<=" | ">=", (Read(), IndexValue())):  # as `narrow` writes one
            return True
    return isinstance(condition, Constraint)


def position(access: Read, name: str) -> int:
    """The axis that the index steps along: in the scatter `T[i, ids[i,j]]`, the first for `i`."""
    uses = ((s.bare == name, n) for n, s in enumerate(access.subscripts) if name in s.free)
    return max(uses, default=(False, 0))[1]
