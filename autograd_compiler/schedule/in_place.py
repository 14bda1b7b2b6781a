"""Where an input and an output share a pointer, the input must survive until its last read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autograd_compiler.ir.expr import Axis, Reduce, Tensor
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Program
from autograd_compiler.schedule.plan import (
    Loop,
    Nest,
    Schedule,
    Step,
    Storage,
    Store,
    every_element,
    storage,
    touched,
)


def write_in_place(schedule: Schedule, program: Program) -> Schedule:
    """Makes each such output a temporary that is copied over the input last, unless it can be
    written there at once."""
    inputs = {tensor.name for tensor in program.inputs}
    results = tuple(
        output
        for output in program.outputs
        if output.name in inputs and not _replaces_each_element(schedule, output)
    )
    copies = []
    for result in results:
        axes, element = every_element(result)
        copies.append(Nest(axes, (Store(result.replace(version=0)[element.subscripts], element),)))
    return replace(schedule, steps=(*schedule.steps, *copies), tensors=schedule.tensors + results)


def _replaces_each_element(schedule: Schedule, new: Tensor) -> bool:
    """Whether an old element is read only to compute the new one, once: `p[i] = p[i] - g[i]`."""
    old = new.name, 0
    match list(_users(schedule.steps, old, ())):
        case [(Nest() as nest, axes)]:
            stores = [s for s in nest.stores if storage(s.target.tensor) == storage(new)]
        case _:
            return False
    writes = [
        w for step in schedule.steps for w in step.writes if storage(w.tensor) == storage(new)
    ]
    if len(stores) != 1 or len(writes) != 1 or stores[0].reduction:
        return False
    target = stores[0].target
    rest = replace(nest, stores=tuple(s for s in nest.stores if s is not stores[0]))
    own = target.tensor.replace(version=0)[target.subscripts]
    return (
        old not in touched(rest)
        and all(read is own for read in nest.reads if storage(read.tensor) == old)
        and all(axis.name in target.free for axis in axes)
        and not any(isinstance(node, Reduce) for node in walk(*nest.expressions))
    )


def _users(
    steps: Iterable[Step], key: Storage, around: tuple[Axis, ...]
) -> Iterator[tuple[Step, tuple[Axis, ...]]]:
    """The nests and branches that touch a tensor, each with all the axes that it runs over."""
    for step in steps:
        if isinstance(step, Loop):
            yield from _users(step.steps, key, around + step.axes)
        elif key in touched(step):
            yield step, around + step.axes if isinstance(step, Nest) else around
