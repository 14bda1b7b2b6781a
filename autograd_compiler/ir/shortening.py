"""Splits a statement whose text would be far longer or deeper than the statement itself.

An expression shares its parts, and text cannot: the gradient of 60 nested `tanh`s spells the
innermost one 60 times. So such a part gets a statement of its own before it is printed. It takes
its indices and guards along: from `y = sum[k](select(k > 0, part*part, 0))` comes
`y_1[k] = select(k > 0, part, 0)`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Axis, Expr, Tensor
from autograd_compiler.ir.index import ZERO
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.points import uses_data
from autograd_compiler.ir.program import Definition, Program, Scan, Statement

_LONG = 400  # operations in the text of one statement
_SHORT = 4  # a part with no more operations than this is spelt out again
_DEEP = limits.NESTING // 4
UNREADABLE = 10 * _LONG  # only this is worth a tensor with more axes, or a guard spelt again

# For each operand after the first, the truth of the first under which it is evaluated.
_GUARDING = {"select": (True, False), "&&": (True,), "||": (False,)}

Guard = tuple[Expr, bool]  # a condition, and whether it holds


class Measures(dict[Node, tuple[int, int]]):
    """For each node: its operations, written out in full, and its depth."""

    def __missing__(self, node: Node) -> tuple[int, int]:
        own = int(isinstance(node, ex.Apply | ex.Reduce))
        parts = [self[part] for part in node.children if not isinstance(part, Tensor)]
        self[node] = own + sum(n for n, _ in parts), own + max((n for _, n in parts), default=0)
        return self[node]


def shortened(program: Program) -> Program:
    taken = {*program.sizes, *(tensor.name for tensor in program.tensors)}
    measures = Measures()

    def split(whole: Definition) -> list[Definition]:
        length, depth = measures[whole.body]
        is_short = length <= _LONG and depth <= _DEEP
        return [whole] if is_short else _Splitter(whole, taken, measures).definitions()

    statements: list[Statement] = []
    for statement in program.statements:
        parts = [part for whole in statement.definitions for part in split(whole)]
        if isinstance(statement, Scan):
            statements.append(statement.replace(definitions=tuple(parts)))
        else:
            statements += parts
    return replace(program, statements=tuple(statements))


@dataclass
class _Place:
    """Somewhere in a statement, and what is evaluated whenever that place is reached."""

    outer: _Place | None
    axes: tuple[Axis, ...]
    guards: tuple[Guard, ...] = ()
    evaluated: set[Expr] = field(default_factory=set)
    short: dict[Expr, Expr] = field(default_factory=dict)

    def outermost_with(self, node: Expr) -> _Place | None:
        outer = self.outer and self.outer.outermost_with(node)
        return outer or (self if node in self.evaluated else None)


class _Splitter:
    def __init__(self, whole: Definition, taken: set[str], measures: Measures) -> None:
        self.whole, self.taken, self.measures = whole, taken, measures
        self.uses = Counter(part for node in walk(whole.body) for part in node.children)
        self.parts: list[Definition] = []
        self.places: dict[tuple[tuple[Axis, ...], tuple[Guard, ...]], _Place] = {}
        self.entered: set[Expr] = set()

    def definitions(self) -> list[Definition]:
        body = self.whole.body
        body = self.shorten(body, _Place(None, self.whole.axes, (), _always_evaluated(body)))
        return [*self.parts, self.whole.replace(body=body)]

    def shorten(self, node: Expr, within: _Place) -> Expr:
        if not isinstance(node, ex.Apply | ex.Reduce):
            return node
        home = within.outermost_with(node)
        place = home or within
        if node not in place.short:
            short: Expr = node
            if home:
                short = self.rebuilt(node, home)
                short = self.moved(short, home) if self.should_move(node, short) else short
            elif isinstance(node, ex.Apply):  # it stays where it is, but may use what has moved
                short = ex.Apply(node.op, tuple(self.shorten(arg, place) for arg in node.args))
            place.short[node] = short
        return place.short[node]

    def rebuilt(self, node: ex.Apply | ex.Reduce, place: _Place) -> Expr:
        if isinstance(node, ex.Reduce):
            if not _can_be_axes(node.axes, place):
                return node
            body = self.inside(node.body, place, node.axes, ())
            return ex.Reduce(node.op, node.axes, body)
        if node.op not in _GUARDING:
            return ex.Apply(node.op, tuple(self.shorten(arg, place) for arg in node.args))
        test = self.shorten(node.args[0], place)
        sides = zip(node.args[1:], _GUARDING[node.op], strict=True)
        branches = [self.inside(arg, place, (), ((test, holds),)) for arg, holds in sides]
        return ex.Apply(node.op, (test, *branches))

    def inside(
        self, node: Expr, outer: _Place, axes: tuple[Axis, ...], guards: tuple[Guard, ...]
    ) -> Expr:
        """A branch or a reduction's body. Each is entered once, or places could double forever."""
        length, depth = self.measures[node]
        if node in self.entered or length <= UNREADABLE and depth <= limits.NESTING - _DEEP:
            return self.shorten(node, outer)
        self.entered.add(node)
        key = outer.axes + axes, outer.guards + guards
        place = self.places.setdefault(key, _Place(outer, *key))
        place.evaluated |= _always_evaluated(node)
        return self.shorten(node, place)

    def should_move(self, node: ex.Apply | ex.Reduce, short: Expr) -> bool:
        length, depth = self.measures[short]
        is_condition = isinstance(node, ex.Apply) and OPS[node.op].condition
        if node is self.whole.body or is_condition or ex.is_integer(node):
            return False
        return self.uses[node] > 1 and length > _SHORT or depth > _DEEP

    def moved(self, part: Expr, place: _Place) -> Expr:
        name = f"{self.whole.tensor.name}_{len(self.parts) + 1}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        for test, holds in reversed(place.guards):
            part = ex.select(test, part, 0.0) if holds else ex.select(test, 0.0, part)
        tensor = Tensor(name, tuple(axis.stop for axis in place.axes))
        self.parts.append(Definition(tensor, tuple(axis.name for axis in place.axes), part))
        return self.parts[-1].element


def _can_be_axes(axes: tuple[Axis, ...], place: _Place) -> bool:
    """Whether a tensor can have these ranges as further axes."""
    names = [axis.name for axis in (*place.axes, *axes)]
    is_box = all(axis.start is ZERO and not axis.free for axis in axes) and not uses_data(*axes)
    return is_box and len(set(names)) == len(names) <= limits.RANK


def _always_evaluated(body: Expr) -> set[Expr]:
    """The operations that no condition guards, so that their reads are in range."""
    found: set[Expr] = set()
    waiting = [body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ex.Apply | ex.Reduce) and node not in found:
            found.add(node)
            if isinstance(node, ex.Apply):
                waiting += node.args[:1] if node.op in _GUARDING else node.args
    return found
