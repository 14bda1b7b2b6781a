"""A program once each name is known for what it is, but before shapes and ranges are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from autograd_compiler.errors import Span
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.program import Program


@dataclass(eq=False)
class Variable:
    """A tensor as it is from one assignment to the next. Its shape may hold unknowns."""

    name: str
    span: Span  # where its shape, or at least its rank, comes from
    is_input: bool = False
    shape: tuple[Index, ...] = ()
    has_rank: bool = False
    declared: bool = False
    used: bool = False
    is_read: bool = False
    integer: bool = False
    earlier: Variable | None = None  # what the name meant before
    taken: dict[int, tuple[str, Span]] = field(default_factory=dict)  # an axis's first bare index


@dataclass(eq=False)
class Loop:
    """An index. `ranges` finds its extent, unless its bounds are written."""

    name: str
    span: Span
    bounds: tuple[Term, ...] = ()
    extent: Index | None = None
    implicit: bool = False  # summed, though no reduction binds it


@dataclass(eq=False)
class Term:
    span: Span
    args: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.args

    @cached_property
    def free(self) -> frozenset[Loop]:
        return frozenset().union(*(part.free for part in self.parts))


@dataclass(eq=False)
class Real(Term):
    value: float


@dataclass(eq=False)
class Whole(Term):
    """An integer literal or a size."""

    index: Index


@dataclass(eq=False)
class NamedSize(Whole):
    named_at: Span  # what makes the name a size


@dataclass(eq=False)
class Counter(Term):
    loop: Loop

    @cached_property
    def free(self) -> frozenset[Loop]:
        return frozenset((self.loop,))


@dataclass(eq=False)
class Element(Term):
    """An element of a tensor. The `args` are its subscripts."""

    variable: Variable


@dataclass(eq=False)
class Operation(Term):
    op: str  # a key of `OPS`, or "pad" or "int"


@dataclass(eq=False)
class Formula(Operation):
    """A call of a `def` of scalars. Its `op` ends in `()`, so it is no built-in one's."""

    callee: Program


@dataclass(eq=False)
class Fold(Term):
    op: str  # a key of `REDUCTIONS`
    loops: tuple[Loop, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return (*(bound for loop in self.loops for bound in loop.bounds), *self.args)

    @cached_property
    def free(self) -> frozenset[Loop]:
        return frozenset().union(*(part.free for part in self.parts)).difference(self.loops)


@dataclass(eq=False)
class Assign:
    loops: tuple[Loop, ...]  # those on the left
    target: Element
    value: Term


@dataclass(eq=False)
class Argument:
    """The parameter's element at `loops` is `value`."""

    parameter: Tensor
    loops: tuple[Loop, ...]
    value: Term


@dataclass(eq=False)
class Invoke:
    """A call, made once for each value of `loops`. They are the leading axes of each target."""

    span: Span
    callee: Program
    sizes: dict[str, Index]  # the callee's sizes, in the caller's terms
    loops: tuple[Loop, ...]
    arguments: tuple[Argument, ...]
    targets: tuple[Element, ...]


@dataclass(eq=False)
class Block:
    """Steps whose shapes are inferred together: those of one statement, or of a `scan`."""

    steps: list[Assign | Invoke]
    time: Loop | None = None
    reverse: bool = False
    time_axes: dict[Variable, int] = field(default_factory=dict)  # where each target has `time`


def bare_axes(subscripts: Sequence[Term]) -> dict[Loop, int]:
    """The first axis that each index subscripts bare."""
    axes: dict[Loop, int] = {}
    for axis, subscript in enumerate(subscripts):
        if isinstance(subscript, Counter):
            axes.setdefault(subscript.loop, axis)
    return axes
