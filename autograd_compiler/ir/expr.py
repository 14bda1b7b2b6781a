"""Values: what stands on the right of a statement.

A value is real (the kernel's data type), an integer (see `is_integer`) or a condition. An integer
or a condition that is used as a real is converted. Arithmetic on integers is always an `Index`.

`select` evaluates only the branch that it takes, and `&&` and `||` go left to right and stop
early, so they may guard a read. There is no node for `pad`: it is such a `select`.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from math import gcd

from autograd_compiler.ir.index import ZERO, Index, Lookup, as_index, constant
from autograd_compiler.ir.node import Node


class Tensor(Node):
    """A dense row-major array. An integer tensor holds int64, any other the kernel's data type.

    Within a program each tensor has a name of its own, with one exception: an output that is also
    an input is the same name at `version` 1.
    """

    name: str
    shape: tuple[Index, ...]
    integer: bool = False
    version: int = 0

    def __getitem__(self, subscripts: Iterable[Index]) -> Read:
        return Read(self, tuple(subscripts))


class Axis(Node):
    """The index `name`, running over `start:stop`. The bounds may use outer indices."""

    name: str
    start: Index
    stop: Index

    @cached_property
    def extent(self) -> Index:
        return self.stop - self.start


class Expr(Node):
    def __add__(self, other: Expr | float) -> Expr:
        return apply("+", self, other)

    def __radd__(self, other: float) -> Expr:
        return apply("+", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("-", self, other)

    def __rsub__(self, other: float) -> Expr:
        return apply("-", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply("*", self, other)

    def __rmul__(self, other: float) -> Expr:
        return apply("*", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("/", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply("/", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)


class Const(Expr):
    value: float


class IndexValue(Expr):
    """An integer expression used as a value."""

    index: Index


class Read(Expr):
    tensor: Tensor
    subscripts: tuple[Index, ...]


class Apply(Expr):
    """A scalar operation: a key of `ops.OPS`."""

    op: str
    args: tuple[Expr, ...]


class Constraint(Expr):
    """A condition on integers: `index == 0` if `equality`, else `index >= 0`."""

    index: Index
    equality: bool


class Reduce(Expr):
    """A reduction (a key of `ops.REDUCTIONS`) over axes, outermost first.

    `argmax` and `argmin` have one axis. They give the index of the first extreme element, where
    NaN counts as the most extreme, and the axis's start if it is empty.
    """

    op: str
    axes: tuple[Axis, ...]
    body: Expr

    @cached_property
    def free(self) -> frozenset[str]:
        names = self.body.free
        for axis in reversed(self.axes):
            names = names - {axis.name} | axis.free
        return names


TRUE, FALSE = Constraint(ZERO, False), Constraint(constant(-1), False)
NOUGHT = Const(0.0)


def as_expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Const(float(value))


def apply(op: str, *args: Expr | float) -> Expr:
    return Apply(op, tuple(map(as_expr, args)))


def select(condition: Expr, then: Expr | float, otherwise: Expr | float) -> Expr:
    if condition is TRUE or condition is FALSE:
        return as_expr(then if condition is TRUE else otherwise)
    return apply("select", condition, then, otherwise)


def at_least(left: Index | int, right: Index | int) -> Constraint:
    gap = as_index(left) - right
    if gap.value is not None:
        return TRUE if gap.value >= 0 else FALSE
    return Constraint(_divided(gap, gcd(*(n for _, n in gap.terms))), False)


def equal(left: Index | int, right: Index | int) -> Constraint:
    gap = as_index(left) - right
    if gap.value is not None:
        return TRUE if gap.value == 0 else FALSE
    common = gcd(*(n for _, n in gap.terms))
    if gap.offset % common:
        return FALSE
    return Constraint(_divided(gap, common if gap.terms[0][1] > 0 else -common), True)


def _divided(index: Index, by: int) -> Index:
    return Index(tuple((atom, n // by) for atom, n in index.terms), index.offset // by)


def within(index: Index, start: Index | int, stop: Index) -> list[Expr]:
    return [at_least(index, start), at_least(stop - 1, index)]


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in dict.fromkeys(part for whole in conditions for part in conjuncts(whole)):
        if condition is FALSE:
            return FALSE
        result = condition if result is TRUE else Apply("&&", (result, condition))
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    if isinstance(condition, Apply) and condition.op == "&&":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def is_integer(value: Expr) -> bool:
    match value:
        case Read(tensor, _):
            return tensor.integer
        case Reduce(op, _, _):
            return op in ("argmax", "argmin")
        case Apply("select", (_, then, otherwise)):
            return is_integer(then) and is_integer(otherwise)
    return isinstance(value, IndexValue)


def lookup(value: Expr) -> Index:
    """`int(value)`, as a subscript."""
    return value.index if isinstance(value, IndexValue) else Lookup(value).alone
