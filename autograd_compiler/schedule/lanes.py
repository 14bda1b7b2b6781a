"""How an address moves from one lane of a vector to the next."""

from __future__ import annotations

from autograd_compiler.ir.bounds import Tighten
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.index import ZERO, Index, constant, var
from autograd_compiler.ir.mutator import substitute_index

LANE = "lane'"  # the index that runs across a vector
DEALT_STRIDES = (2, 4, 8)  # a vector with one of these is dealt out of contiguous loads

Line = tuple[Index, Index]  # the value in the first lane, and the step to the next


def along_lanes(index: Index) -> Line | None:
    """The line that the index follows, if its step never changes."""
    step = constant(index.coefficient(LANE))
    if LANE in (index - step * var(LANE)).free:  # the step may be a size, as in `N*lane`
        first, second = (substitute_index(index, {LANE: constant(n)}) for n in (0, 1))
        step = second - first
    first = index - step * var(LANE)
    return None if LANE in first.free else (first, step)


def cycle(index: Index, lanes: int) -> list[Line] | None:
    """The lines of step 0 or 1 from which the lanes take turns, if there are few.

    `100*(lane%2) + lane//2` takes turns from 0, 1, 2, … and 100, 101, 102, …
    """
    if line := along_lanes(index):
        return [line] if line[1].value in (0, 1) else None
    for period in (n for n in DEALT_STRIDES if n <= lanes):
        tighten = Tighten({LANE: Axis(LANE, ZERO, constant(lanes // period))})
        turns = (substitute_index(index, {LANE: period * var(LANE) + n}) for n in range(period))
        lines = [line for turn in turns if (line := along_lanes(tighten.index(turn)))]
        if len(lines) == period and all(step.value in (0, 1) for _, step in lines):
            return lines
    return None
