"""Vector loads and stores, chosen by how the address moves from lane to lane.

    by 1            one load
    by -1           one load, reversed
    by 2, 4 or 8    that many loads, dealt out; the neighbouring addresses come free
    by more         a load for each lane, transposed, if neighbouring addresses are wanted too
    in a cycle      as in `X[w%2, w//2]`: a load for each residue, zipped

None touches memory outside the span of the elements asked for.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index, constant, var
from autograd_compiler.lower.arithmetic import clamp, spread
from autograd_compiler.lower.loops import (
    Cell,
    Effect,
    Element,
    Integer,
    Kind,
    Operation,
    Type,
    Value,
)
from autograd_compiler.lower.scope import Scope
from autograd_compiler.schedule.lanes import DEALT_STRIDES, LANE, along_lanes, cycle


class Memory:
    """Access to the first `count` lanes of vectors in one buffer."""

    def __init__(self, scope: Scope, buffer: Tensor, count: Index) -> None:
        self.scope, self.buffer, self.count = scope, buffer, count
        self.lanes = scope.tile.lanes
        self.type = Type(Kind.REAL, self.lanes)

    def store(self, first: Index, value: Value) -> None:
        args = Cell(self.buffer, first), spread(value, self.lanes)
        if self.count.value == self.lanes:
            self.scope.emit(Effect(Operation("store", args, self.type)))
        else:
            self.scope.emit(Effect(self._call("store_first", *args, Integer(self.count))))

    def load_where(self, offset: Index, mask: Value) -> Value | None:
        match along_lanes(offset):
            case first, step if step.value == 1:
                return self._call("load_where", Cell(self.buffer, first), mask)
        return None

    def load(self, offsets: Iterable[Index]) -> dict[Index, Value]:
        """The vector at each offset for which there is a better way than lane by lane."""
        loaded: dict[Index, Value] = {}
        strided: dict[tuple[Index, Index], set[int]] = {}
        for offset in offsets:
            if direct := self._direct(offset):
                loaded[offset] = direct
            elif line := along_lanes(offset):
                first, step = line
                strided.setdefault((first - first.offset, step), set()).add(first.offset)
        for (base, step), starts in strided.items():
            dealt = step.value in DEALT_STRIDES
            for start, length in _runs(starts, step.offset if dealt else self.lanes):
                if dealt or length > 1:
                    way = self._dealt if dealt else self._transposed
                    for n, vector in enumerate(way(base + start, step, length)[:length]):
                        loaded[base + start + n + step * var(LANE)] = vector
        return loaded

    def _contiguous(self, first: Index, count: Index) -> Value:
        cell = Cell(self.buffer, first)
        if count.value == self.lanes:
            return self._call("load", cell)
        return self._call("load_first", cell, Integer(count))

    def _direct(self, offset: Index) -> Value | None:
        line = along_lanes(offset)
        if line and line[1].value == -1 and self.count.value == self.lanes:
            return self._call("reverse", self._contiguous(line[0] - self.count + 1, self.count))
        lines = cycle(offset, self.lanes)
        if lines is None or len(lines) > max(self.count.value or 0, 1):
            return None
        period = len(lines)
        return self._zip(
            [
                self._contiguous(first, (self.count + period - 1 - n) // period)
                if step.value
                else spread(Cell(self.buffer, first), self.lanes)
                for n, (first, step) in enumerate(lines)
            ]
        )

    def _zip(self, vectors: list[Value]) -> Value:
        """Takes a lane from each of the vectors in turn."""
        if len(vectors) == 1:
            return vectors[0]
        return self._call("zip_low", self._zip(vectors[::2]), self._zip(vectors[1::2]))

    def _dealt(self, first: Index, step: Index, length: int) -> list[Value]:
        span = (self.count - 1) * step + length
        starts = range(0, step.offset * self.lanes, self.lanes)
        return self._deal(
            [self._contiguous(first + n, clamp(span - n, self.lanes)) for n in starts]
        )

    def _deal(self, vectors: list[Value]) -> list[Value]:
        """From `n` consecutive vectors, the `n` that each hold every `n`th element."""
        if len(vectors) == 1:
            return vectors
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        evens, odds = (self._deal([self._call(op, *p) for p in pairs]) for op in ("evens", "odds"))
        return [vector for pair in zip(evens, odds, strict=True) for vector in pair]

    def _transposed(self, first: Index, step: Index, length: int) -> list[Value]:
        rows = [
            self._contiguous(first + step * lane, clamp(self.count - lane, 1) * length)
            for lane in range(self.lanes)
        ]
        square = self.scope.declare("square", self.type, *rows)
        self.scope.emit(Effect(self._call("transpose", square)))
        return [Element(square, constant(n), self.type) for n in range(length)]

    def _call(self, op: str, *args: Value) -> Value:
        return Operation(op, args, self.type)


def _runs(numbers: set[int], longest: int) -> Iterator[tuple[int, int]]:
    """Covers the numbers with ranges, as start and length, whose two ends are among them."""
    left = sorted(numbers)
    while left:
        run = [number for number in left if number < left[0] + longest]
        yield run[0], run[-1] - run[0] + 1
        left = left[len(run) :]
