"""The state of lowering one nest: the block being written, and the points being computed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from autograd_compiler.ir.bounds import Ranges, Tighten
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.index import ZERO, Index, constant, is_linear, var
from autograd_compiler.ir.node import Node
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.lower.loops import (
    Declare,
    Fail,
    For,
    If,
    Statement,
    Type,
    Value,
    Variable,
)
from autograd_compiler.schedule.lanes import LANE
from autograd_compiler.schedule.plan import Storage, Tile
from autograd_compiler.status import Status


@dataclass(frozen=True)
class Point:
    """One register's worth of a tile: a value for each index, in terms of the loops' counters.

    The value of the index `vector` includes `LANE`. Only the first `count` lanes exist, and of
    those only the ones in `mask` may touch memory.
    """

    values: Mapping[str, Index] = field(default_factory=dict)
    vector: str | None = None
    count: Index = ZERO
    mask: Value | None = None
    strand: int = 0  # which of the tile's vectors this is

    def at(self, name: str, value: Index) -> Point:
        return replace(self, values={**self.values, name: value})

    def varies(self, node: Node) -> bool:
        """Whether the node differs from lane to lane."""
        return self.vector in node.free

    def key(self, node: Node) -> Hashable:
        """What the node's value here depends on. Points with equal keys share one register."""
        lanes = (self.count, self.mask) if self.varies(node) else None
        return node, lanes, *map(self.values.get, node.free)


def group_by(points: Iterable[Point], key: Callable[[Point], Any]) -> dict[Any, list[Point]]:
    groups: dict[Any, list[Point]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return groups


class Scope:
    def __init__(self, tile: Tile, ranges: Ranges, dtype: str, names: dict[str, int]) -> None:
        self.tile, self.dtype, self._names = tile, dtype, names
        self.streamed: frozenset[Storage] = frozenset()
        self.block: list[Statement] = []
        self.known: dict[Hashable, Any] = {}  # what this block and those around it have computed
        self.counters = {**ranges, LANE: Axis(LANE, ZERO, constant(tile.lanes))}
        self._tighten = Tighten(self.counters)

    def emit(self, statement: Statement) -> None:
        self.block.append(statement)

    def fresh(self, hint: str, type: Type) -> Variable:
        self._names[hint] = number = self._names.get(hint, -1) + 1
        return Variable(f"{hint}#{number}", type)

    def declare(self, hint: str, type: Type, *values: Value) -> Variable:
        variable = self.fresh(hint, type)
        self.emit(Declare(variable, values))
        return variable

    def fail_if(self, condition: Value, status: Status) -> None:
        self.emit(If(condition, [Fail(status)]))

    def tighten(self, index: Index) -> Index:
        if is_linear(index):
            return index
        if self._tighten.ranges is not self.counters:
            self._tighten = Tighten(self.counters)
        return self._tighten.index(index)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Writes to a new block. What is computed there is forgotten after it."""
        outer = self.block, self.known, self.counters
        self.block, self.known = [], dict(self.known)
        yield self.block
        self.block, self.known, self.counters = outer

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.emit(If(condition, body))

    @contextmanager
    def loop(self, name: str, start: Index, stop: Index) -> Iterator[Index]:
        """Gives the counter of a loop over `start:stop`. A single trip needs no loop."""
        if (stop - start).value == 1 and name != LANE:
            yield start
            return
        axis = Axis(name if name == LANE else fresh_name(name, self.counters), start, stop)
        with self.nested() as body:
            self.counters = {**self.counters, axis.name: axis}
            yield var(axis.name)
        self.emit(For(axis, body))
