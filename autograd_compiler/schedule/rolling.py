"""Keeps only the steps of a recurrence that are still needed.

If nothing reads `H[t,d]` but the next step, and what follows the scan reads only the last one,
two rows are enough: it becomes `H[t%2,d]`.
"""

from __future__ import annotations

from autograd_compiler.ir.expr import Read, Tensor
from autograd_compiler.ir.index import Index, constant
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.schedule.plan import Loop, Place, Relayout, Step, rewrite


def roll(steps: list[Step], outputs: set[Tensor]) -> list[Step]:
    readers: dict[Tensor, list[tuple[Step, Read]]] = {}
    for step in steps:
        for read in step.reads:
            readers.setdefault(read.tensor, []).append((step, read))
    places = {
        target.tensor: place
        for scan in steps
        if isinstance(scan, Loop)
        for target in scan.writes
        if target.tensor not in outputs
        and (place := _window(scan, target, readers.get(target.tensor, [])))
    }
    return [rewrite(step, Relayout(places)) for step in steps] if places else steps


def _window(scan: Loop, target: Read, readers: list[tuple[Step, Read]]) -> Place | None:
    (time,) = scan.axes
    writes = [write for write in scan.writes if write.tensor is target.tensor]
    axes = range(len(target.subscripts))
    axis = next(a for a in axes if all(w.subscripts[a].free == {time.name} for w in writes))
    now = target.subscripts[axis]
    last = substitute_index(now, {time.name: time.stop - 1})
    lags = [(read.subscripts[axis] - (now if by is scan else last)).value for by, read in readers]
    if None in lags:
        return None
    rows = 1 + max((abs(lag) for lag in lags if lag), default=0)
    if time.stop.value is not None and rows >= time.stop.value:
        return None

    def replaced(entries: tuple[Index, ...], entry: Index) -> tuple[Index, ...]:
        return *entries[:axis], entry, *entries[axis + 1 :]

    window: Tensor = target.tensor.replace(shape=replaced(target.tensor.shape, constant(rows)))
    return lambda subscripts: window[replaced(subscripts, subscripts[axis] % rows)]
