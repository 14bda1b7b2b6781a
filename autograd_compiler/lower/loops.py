"""Loop IR: statements over typed values and flat buffers.

Values are interned and pure, so equal ones are computed once (see `sharing`). Integers stay in the
normal form of `ir.index`, without `Lookup` and `Checked`: those have become statements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from autograd_compiler.ir.expr import Axis, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.node import Node
from autograd_compiler.status import Status

THREAD = "thread#"  # the number of the thread, inside a parallel loop
TASK = "task#"  # the one counter of a parallel loop over several axes


class Kind(Enum):
    REAL = "real"  # the kernel's data type
    WIDE = "wide"  # a real with more digits, for long sums
    INTEGER = "integer"  # 64 bits alone; in a vector, as wide as a real
    TRUTH = "truth"


class Type(NamedTuple):
    kind: Kind
    lanes: int = 1


REAL, INTEGER, TRUTH = Type(Kind.REAL), Type(Kind.INTEGER), Type(Kind.TRUTH)


class Value(Node):
    if TYPE_CHECKING:

        @property
        def type(self) -> Type: ...

    @cached_property
    def variables(self) -> frozenset[Value]:
        """What a statement can change in it: its variables, and its cells."""
        if isinstance(self, Variable | Cell):
            return frozenset({self})
        return frozenset().union(*(c.variables for c in self.children if isinstance(c, Value)))


class Number(Value):
    value: float

    @property
    def type(self) -> Type:
        return REAL


class Integer(Value):
    index: Index

    @property
    def type(self) -> Type:
        return INTEGER


class Variable(Value):
    name: str
    type: Type


class Cell(Value):
    """One element of a buffer. A vector load or store is an operation on the first that it uses."""

    buffer: Tensor
    offset: Index

    @property
    def type(self) -> Type:
        return INTEGER if self.buffer.integer else REAL


class Element(Value):
    """One lane of a vector, or one entry of an array of vectors."""

    whole: Value
    position: Index
    type: Type


class Operation(Value):
    """A scalar operation of `ir.ops`, lane by lane; `convert`; or one of the vector library's."""

    op: str
    args: tuple[Value, ...]
    type: Type


def addresses(operation: Operation) -> tuple[Value, ...]:
    """The arguments that are cells where a load or store starts."""
    accesses = operation.op.startswith(("load", "store", "stream"))
    return operation.args[: accesses + operation.op.startswith("store_carried")]


@dataclass(frozen=True)
class Declare:
    """A variable, or with several values an array. With none it starts at zero."""

    variable: Variable
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Assign:
    target: Value
    value: Value


@dataclass(frozen=True)
class Effect:
    """An operation that changes what is at its addresses, or else its argument."""

    operation: Operation

    @property
    def changed(self) -> tuple[Value, ...]:
        return addresses(self.operation) or self.operation.args


@dataclass(frozen=True)
class For:
    axis: Axis
    body: Block
    parallel: int = 0  # the fewest trips that are shared among threads; 0 for a serial loop


@dataclass(frozen=True)
class If:
    condition: Value
    then: Block
    otherwise: Block = field(default_factory=list)


@dataclass(frozen=True)
class Fail:
    status: Status


@dataclass(frozen=True)
class Comment:
    text: str


@dataclass(frozen=True)
class Allocate:
    """Places a buffer in the workspace, for the rest of the block."""

    buffer: Tensor
    byte_offset: Index


@dataclass(frozen=True)
class Routine:
    """Code that is compiled apart, and whose buffers do not overlap."""

    name: str
    body: Block
    comment: str


Statement = Declare | Assign | Effect | For | If | Fail | Comment | Allocate | Routine
Block = Sequence[Statement]


@dataclass(frozen=True)
class Procedure:
    """A whole kernel. Its workspace is `shared_bytes`, then `private_bytes` for each thread."""

    body: Block
    shared_bytes: Index
    private_bytes: Index
