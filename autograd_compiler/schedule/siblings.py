"""Merges nests that run over one range and have work in common, so that it is done once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_compiler.ir.expr import TRUE, Apply, Axis, Read, Reduce
from autograd_compiler.ir.index import Index, constant, var
from autograd_compiler.ir.mutator import Substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.schedule.facts import outer_reductions
from autograd_compiler.schedule.plan import Loop, Nest, Step, touched, written
from autograd_compiler.schedule.reindex import reindex

WINDOW = 16  # how far back a nest looks for a sibling
MOST_STORES = 5  # more streams than this outrun the prefetchers and the registers


def merge_siblings(steps: Sequence[Step]) -> list[Step]:
    merged: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            step = replace(step, steps=tuple(merge_siblings(step.steps)))
        uses = touched(step)
        for at in reversed(range(max(0, len(merged) - WINDOW), len(merged))):
            earlier = merged[at]
            if written(earlier) & uses or written(step) & touched(earlier):
                merged.append(step)
                break
            if (
                isinstance(earlier, Nest)
                and isinstance(step, Nest)
                and (both := _merge(earlier, step))
            ):
                merged[at] = both
                break
        else:
            merged.append(step)
    return merged


def _merge(first: Nest, second: Nest) -> Nest | None:
    if any(n.guard is not TRUE or any(s.reduction for s in n.stores) for n in (first, second)):
        return None
    first, second = _level(first, second), _level(second, first)
    if len(first.stores + second.stores) > MOST_STORES:
        return None
    if [axis.stop for axis in first.axes] != [axis.stop for axis in second.axes]:
        return None
    second = _named_like(second, first)
    loops = [
        {node.axes for node in outer_reductions(*n.expressions, lazy_too=True)}
        for n in (first, second)
    ]
    if loops[0] != loops[1] or len(loops[0]) > 1:
        return None
    # `T[k,j]` beside `T[j,k]` would leave no index along which to make `T` a block at a time.
    if any(
        a.tensor is b.tensor and a is not b and set(a.subscripts) == set(b.subscripts)
        for a in first.reads
        for b in second.reads
    ):
        return None
    # What is shared must be used at every point, or the tile shares it already.
    innermost = {axis.name for axis in next(iter(loops[0]), first.axes)}
    common = set(walk(*(s.value for s in first.stores))).intersection(
        walk(*(s.value for s in second.stores))
    )
    if not any(
        isinstance(n, Read | Apply | Reduce)
        and innermost
        and innermost <= n.free
        and len(n.free) >= len(first.axes)
        for n in common
    ):
        return None
    comment = "\n".join(filter(None, (first.comment, second.comment)))
    return replace(first, stores=first.stores + second.stores, comment=comment)


def _level(nest: Nest, other: Nest) -> Nest:
    """Spells out a short last axis that the other nest lacks, if a costly term ignores it.

    A sum of `exp(…)` over pairs of points, and its gradient for each coordinate, then share that.
    """
    if (
        len(nest.axes) != len(other.axes) + 1
        or not 0 < (nest.axes[-1].stop.value or 0) < MOST_STORES
    ):
        return nest
    name, count = nest.axes[-1].name, nest.axes[-1].stop.offset
    if any(name in axis.free for axis in nest.ranges.values()):
        return nest  # the copies of `k in 0:d+1` would be several ranges with one name
    terms = walk(*(node.body for node in outer_reductions(*nest.expressions)))
    if not any(isinstance(n, Apply) and OPS[n.op].cost > 10 and name not in n.free for n in terms):
        return nest
    copies = [reindex(nest, {name: constant(n)}, {name: ()}) for n in range(count)]
    return replace(copies[0], stores=tuple(store for copy in copies for store in copy.stores))


def _named_like(nest: Nest, model: Nest) -> Nest:
    """Gives the nest's indices the model's names, in order, as far as their ranges agree."""
    values: dict[str, Index] = {}
    axes: dict[str, list[Axis]] = {}
    taken = {*model.ranges, *nest.ranges}
    others = [*model.ranges.values()]
    for n, axis in enumerate(nest.ranges.values()):
        moved = Substitute(dict(values)).axis(axis)
        alike = n < len(others) and others[n].fields[1:] == moved.fields[1:]
        name = others[n].name if alike else fresh_name(f"{axis.name}'", taken)
        taken.add(name)
        values[axis.name], axes[axis.name] = var(name), [moved.replace(name=name)]
    return reindex(nest, values, axes)
