"""How an integer, such as an address, moves from one lane of a vector to the next."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from autograd_compiler.ir.index import Index, constant, var
from autograd_compiler.ir.mutator import substitute_index

LANE = "lane#"  # the index that runs across a vector; `lane'` may be a user's index, renamed
MOST_WINDOWS = 8  # that one vector may be shuffled together from


@lru_cache(maxsize=1024)
def along_lanes(index: Index) -> tuple[Index, Index] | None:
    """The value in the first lane and the step to the next, if that step never changes."""
    step = constant(index.coefficient(LANE))
    if LANE in (index - step * var(LANE)).free:  # the step may be a size, as in `N*lane`
        first, second = (substitute_index(index, {LANE: constant(n)}) for n in (0, 1))
        step = second - first
    first = index - step * var(LANE)
    return None if LANE in first.free else (first, step)


def in_each_lane(index: Index, count: int) -> list[Index]:
    if (line := along_lanes(index)) and line[1].value is not None:
        return [line[0] + lane * line[1].offset for lane in range(count)]
    return [substitute_index(index, {LANE: constant(lane)}) for lane in range(count)]


def windows(offsets: Iterable[Index], widest: int) -> dict[Index, list[Index]]:
    """Covers the offsets with short ranges: for each range's start, the offsets in it, in order.

    Offsets can share a range only if they differ by a constant.
    """
    alike: dict[object, set[Index]] = {}
    for offset in offsets:
        alike.setdefault(offset.terms, set()).add(offset)
    found: dict[Index, list[Index]] = {}
    for group in alike.values():
        start = None
        for offset in sorted(group, key=lambda offset: offset.offset):
            if start is None or offset.offset - start.offset >= widest:
                start = offset
            found.setdefault(start, []).append(offset)
    return found


def is_compact(index: Index, count: int, lanes: int) -> bool:
    """Whether loading a few windows and shuffling them beats a load for each lane."""
    most, line = min(MOST_WINDOWS, max(lanes // 2, 2)), along_lanes(index)
    if line and count > most and (line[1].terms or abs(line[1].offset) >= lanes):
        return False
    return len(windows(in_each_lane(index, count), lanes)) <= most
