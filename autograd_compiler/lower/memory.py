"""Vector loads and stores, chosen by where the lanes' elements lie.

    side by side            one load or store
    in a few windows        a load or store for each window, and shuffles: `X[3*p + c]`, `X[9 - i]`,
                            `X[w%2, w//2]`. The vectors of a tile share their windows.
    evenly, far apart       a load for each lane, transposed, if the neighbours are wanted too

None touches memory outside the span of the elements asked for, or writes any other element.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index, constant, var
from autograd_compiler.lower.accumulators import combine
from autograd_compiler.lower.arithmetic import spread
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
from autograd_compiler.schedule.facts import clamp
from autograd_compiler.schedule.lanes import (
    LANE,
    MOST_WINDOWS,
    along_lanes,
    in_each_lane,
    is_compact,
    windows,
)
from autograd_compiler.schedule.plan import storage


class Memory:
    """Access to the first `count` lanes of vectors in one buffer."""

    def __init__(
        self, scope: Scope, buffer: Tensor, count: Index, carry: Tensor | None = None
    ) -> None:
        self.scope, self.buffer, self.count, self.carry = scope, buffer, count, carry
        self.lanes = scope.tile.lanes
        self.streams = storage(buffer) in scope.streamed
        self.type = Type(Kind.REAL, self.lanes)

    def load_where(self, offset: Index, mask: Value) -> Value | None:
        first = _if_contiguous(offset)
        return self._call("load_where", Cell(self.buffer, first), mask) if first else None

    def load(self, offsets: Iterable[Index]) -> dict[Index, Value]:
        """The vector at each offset for which there is a better way than lane by lane."""
        loaded: dict[Index, Value] = {}
        compact: dict[Index, list[Index]] = {}
        far: dict[Index, list[Index]] = {}
        for offset in offsets:
            line = along_lanes(offset)
            if line and line[1].value == 1:
                loaded[offset] = self._contiguous(line[0], self.count)
            elif line and line[1].value == 0:
                loaded[offset] = spread(Cell(self.buffer, line[0]), self.lanes)
            elif self.count.value and is_compact(offset, self.count.offset, self.lanes):
                compact[offset] = self._each(offset)
            elif line and 0 < (line[1].value or 0) <= MOST_WINDOWS and self.count.value is None:
                loaded[offset] = self._strided(line[0], line[1].offset)
            elif line:
                far.setdefault(line[1], []).append(line[0])
        loaded |= self._shuffled(compact)
        for step, firsts in far.items():
            for start, run in windows(firsts, self.lanes).items():
                if len(run) > 1:
                    loaded |= self._transposed(start, run, step)
        return loaded

    def store(self, vectors: Mapping[Index, Value], reduction: str | None) -> bool:
        """Stores each vector at its offset, unless that would have to be lane by lane."""
        firsts = {offset: _if_contiguous(offset) for offset in vectors}
        if all(firsts.values()):
            for offset, first in firsts.items():
                assert first
                self._store(first, self.count, spread(vectors[offset], self.lanes), reduction)
            return True
        sources = {
            place: (spread(vector, self.lanes), lane)
            for offset, vector in vectors.items()
            for lane, place in enumerate(self._each(offset))
        }
        runs = windows(sources, self.lanes)
        whole = all(run[-1] is start + len(run) - 1 for start, run in runs.items())
        distinct = len(sources) == len(vectors) * (self.count.value or self.lanes)
        if not (whole and distinct and len(runs) <= 2 * len(vectors)):
            return False
        for start, run in runs.items():
            self._store(
                start, constant(len(run)), self._pick(map(sources.__getitem__, run)), reduction
            )
        return True

    def _each(self, offset: Index) -> list[Index]:
        return in_each_lane(offset, self.count.value or 0)

    def _contiguous(self, first: Index, count: Index) -> Value:
        cell = Cell(self.buffer, first)
        if count.value == self.lanes:
            return self._call("load", cell)
        return self._call("load_first", cell, Integer(count))

    def _store(self, first: Index, count: Index, vector: Value, reduction: str | None) -> None:
        op, cells = "store", [Cell(self.buffer, first)]
        if self.carry:
            op, cells = "store_carried", [*cells, Cell(self.carry, first)]
        elif reduction:
            vector = combine(reduction, self._contiguous(first, count), vector)
        if count.value == self.lanes:
            call = self._call("stream" if self.streams else op, *cells, vector)
        else:
            call = self._call(f"{op}_first", *cells, vector, Integer(count))
        self.scope.emit(Effect(call))

    def _shuffled(self, wanted: dict[Index, list[Index]]) -> dict[Index, Value]:
        sources: dict[Index, tuple[Value, int]] = {}
        for start, run in windows(
            (p for each in wanted.values() for p in each), self.lanes
        ).items():
            window = self._contiguous(start, run[-1] - start + 1)
            sources |= {place: (window, place.offset - start.offset) for place in run}
        return {
            offset: self._pick(map(sources.__getitem__, each)) for offset, each in wanted.items()
        }

    def _strided(self, first: Index, step: int) -> Value:
        """The same for a count that is not known, where the last windows may be short or empty."""
        span = (self.count - 1) * step + 1
        starts = range(0, step * self.lanes, self.lanes)
        loads = [self._contiguous(first + n, clamp(span - n, self.lanes)) for n in starts]
        places = (divmod(lane * step, self.lanes) for lane in range(self.lanes))
        return self._pick((loads[window], lane) for window, lane in places)

    def _pick(self, sources: Iterable[tuple[Value, int]]) -> Value:
        """The vector of the given lanes of other vectors, taking in one more with each shuffle."""
        picks = list(sources)
        picks += picks[-1:] * (self.lanes - len(picks))
        result, *others = dict.fromkeys(vector for vector, _ in picks)
        for other in others or [result]:
            order = [
                lane + self.lanes * (vector is not result) if vector in (result, other) else 0
                for vector, lane in picks
            ]
            merged = self._call("shuffle", result, other, *(Integer(constant(n)) for n in order))
            picks = [
                (merged, n) if pick[0] in (result, other) else pick for n, pick in enumerate(picks)
            ]
            result = merged
        return result

    def _transposed(self, start: Index, run: list[Index], step: Index) -> dict[Index, Value]:
        length = run[-1] - start + 1
        rows = [
            self._contiguous(start + step * lane, clamp(self.count - lane, 1) * length)
            for lane in range(self.lanes)
        ]
        square = self.scope.declare("square", self.type, *rows)
        self.scope.emit(Effect(self._call("transpose", square)))
        return {
            first + step * var(LANE): Element(square, first - start, self.type) for first in run
        }

    def _call(self, op: str, *args: Value) -> Operation:
        return Operation(op, args, self.type)


def _if_contiguous(offset: Index) -> Index | None:
    line = along_lanes(offset)
    return line[0] if line and line[1].value == 1 else None
