"""Merges nests that run over one range and have work in common, so that it is done once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_compiler.ir.expr import TRUE, Apply, Axis, Read, Reduce
from autograd_compiler.ir.index import Index, var
from autograd_compiler.ir.mutator import Substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.schedule.facts import outer_reductions
from autograd_compiler.schedule.plan import Loop, Nest, Step, touched, written
from autograd_compiler.schedule.reindex import reindex

WINDOW = 16  # how far back a nest looks for a sibling
MOST_STORES = 4  # more streams than this outrun the prefetchers and the registers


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
    stores = first.stores + second.stores
    if len(stores) > MOST_STORES or any(store.reduction for store in stores):
        return None
    if first.guard is not TRUE or second.guard is not TRUE:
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
