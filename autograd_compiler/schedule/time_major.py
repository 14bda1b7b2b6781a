"""Moves time off the last axis of a scan's tensors, so that each step is a contiguous vector.

In `H[b,t] = H[b,t-1] + X[b,t]` the steps of one row depend on each other, and the rows are far
apart. The scan runs on transposed copies instead, which fusion then shrinks to a block of rows.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from autograd_compiler.ir.expr import Read, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.schedule.plan import (
    Loop,
    Nest,
    Relayout,
    Schedule,
    Step,
    Store,
    every_element,
    rewrite,
)


def put_time_first(schedule: Schedule, outputs: Collection[Tensor]) -> Schedule:
    steps: list[Step] = []
    tensors = list(schedule.tensors)
    for scan in schedule.steps:
        if not isinstance(scan, Loop) or not any(_ends_in_time(scan, w) for w in scan.writes):
            steps.append(scan)
            continue
        accesses = (access for access in scan.reads + scan.writes if _ends_in_time(scan, access))
        copies = {
            tensor: Tensor(f"{tensor.name}'steps{len(tensors) + n}", _rotated(tensor.shape))
            for n, tensor in enumerate(dict.fromkeys(access.tensor for access in accesses))
        }
        tensors += copies.values()
        own = {target.tensor for target in scan.writes}
        wanted = {r.tensor for step in schedule.steps if step is not scan for r in step.reads}
        relayout = Relayout({tensor: partial(_element, copy) for tensor, copy in copies.items()})
        steps += [_copy(t, copy, True) for t, copy in copies.items() if t not in own]
        steps.append(rewrite(scan, relayout))
        results = (t for t in copies if t in own and (t in wanted or t in outputs))
        steps += [_copy(tensor, copies[tensor], False) for tensor in results]
    return replace(schedule, steps=tuple(steps), tensors=tuple(tensors))


def _ends_in_time(scan: Loop, access: Read) -> bool:
    if len(access.subscripts) < 2 or access.tensor.integer:
        return False
    *others, last = (subscript.free for subscript in access.subscripts)
    return last == {scan.axes[0].name} and any(names - last for names in others)


def _rotated(entries: tuple[Index, ...]) -> tuple[Index, ...]:
    return entries[-1], *entries[:-1]


def _element(copy: Tensor, subscripts: tuple[Index, ...]) -> Read:
    return copy[_rotated(subscripts)]


def _copy(tensor: Tensor, copy: Tensor, inward: bool) -> Nest:
    axes, element = every_element(tensor)
    moved = _element(copy, element.subscripts)
    return Nest(axes, (Store(moved, element) if inward else Store(element, moved),))
