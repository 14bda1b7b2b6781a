"""Programs: definitions in order, each of a tensor that nothing else defines."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from autograd_compiler.errors import Span
from autograd_compiler.ir.expr import Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import ZERO, Index, var
from autograd_compiler.ir.node import Node, walk


class Definition(Node):
    """`tensor[indices] = body`, for every element. The indices are distinct.

    A sum whose body is `select(… && e == i && …, x, 0)`, where `i` is one of the indices and `e`
    uses the sum's, is a scatter: it costs one step for each value of the sum's indices.
    """

    tensor: Tensor
    indices: tuple[str, ...]
    body: Expr

    @property
    def axes(self) -> tuple[Axis, ...]:
        pairs = zip(self.indices, self.tensor.shape, strict=True)
        return tuple(Axis(name, ZERO, extent) for name, extent in pairs)

    @property
    def element(self) -> Read:
        return self.tensor[map(var, self.indices)]

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return (self,)

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(node for node in walk(self.body) if isinstance(node, Read))


class Scan(Node):
    """Runs its definitions in order for each `index` in `0:extent`, downward if `reverse`.

    Each definition has `index` among its indices, over an axis of that extent. It may read the
    block's tensors at earlier steps, and those defined above it at this step.
    """

    index: str
    extent: Index
    reverse: bool
    definitions: tuple[Definition, ...]


Statement = Definition | Scan


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes alone that a call must meet, and what to say when it does not."""

    condition: Expr
    message: str
    span: Span | None = None


@dataclass(frozen=True)
class Program:
    """Every output is defined by a statement. Given the requirements, no extent is negative, and
    every read that is evaluated is in range or has a `Checked` subscript."""

    name: str
    sizes: tuple[str, ...]  # the run-time sizes, in the C function's order
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    statements: tuple[Statement, ...]
    requirements: tuple[Requirement, ...] = ()
    # For messages: by a tensor's name, where the text gives it each axis, and then its rank.
    axis_spans: Mapping[str, tuple[Span, ...]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @property
    def definitions(self) -> Iterator[Definition]:
        for statement in self.statements:
            yield from statement.definitions

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs + tuple(definition.tensor for definition in self.definitions)


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or the first of `wanted2`, `wanted3`, … that is not taken."""
    if wanted not in taken:
        return wanted
    stem = wanted + "_" if wanted[-1].isdigit() else wanted
    return next(name for n in count(2) if (name := f"{stem}{n}") not in taken)
