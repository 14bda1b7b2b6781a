"""Builds operations on values, converting between kinds and spreading scalars across lanes."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_compiler.ir.index import ZERO, Index, as_index, constant
from autograd_compiler.ir.ops import OPS
from autograd_compiler.lower.loops import (
    REAL,
    TRUTH,
    Integer,
    Kind,
    Number,
    Operation,
    Type,
    Value,
)
from autograd_compiler.schedule.facts import clamp

_LOGIC = ("&&", "||", "!")
_TAKE_SCALARS = ("+", "-", "*", "/")  # beside a vector, with no need to spread them first


def real(value: Value) -> Value:
    kind, lanes = value.type
    if kind is Kind.REAL:
        return value
    if lanes == 1:
        return Operation("convert", (value,), REAL)
    if kind is Kind.TRUTH:
        return select(value, Number(1.0), Number(0.0))
    if parts := from_start(value):
        return operate("+", *parts)
    return Operation("to_real", (value,), Type(Kind.REAL, lanes))


def from_start(value: Value) -> tuple[Value, Value] | None:
    """A search's positions and the start that they count from, which may not fit in a lane."""
    match value:
        case Operation("+", (places, Operation("splat", (start,))), Type(Kind.INTEGER)):
            return places, start
    return None


def truth(value: Value) -> Value:
    return value if value.type.kind is Kind.TRUTH else operate("!=", value, Number(0.0))


def spread(value: Value, lanes: int) -> Value:
    if value.type.lanes == lanes:
        return value
    return Operation("splat", (value,), Type(value.type.kind, lanes))


def operate(op: str, *args: Value) -> Value:
    """A row of `OPS`, on values of any kinds."""
    lanes = max(arg.type.lanes for arg in args)
    if op in _LOGIC:
        args = tuple(map(truth, args))
    elif not (OPS[op].condition and all(arg.type.kind is Kind.INTEGER for arg in args)):
        args = tuple(map(real, args))
    if op not in _TAKE_SCALARS:
        args = tuple(spread(arg, lanes) for arg in args)
    return Operation(op, args, Type(Kind.TRUTH if OPS[op].condition else Kind.REAL, lanes))


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    """A choice between two values that are both safe to compute."""
    if then.type.kind is not otherwise.type.kind:
        then, otherwise = real(then), real(otherwise)
    lanes = max(value.type.lanes for value in (condition, then, otherwise))
    args = truth(condition), spread(then, lanes), spread(otherwise, lanes)
    return Operation("select", args, Type(then.type.kind, lanes))


def compare(op: str, left: Index, right: Index | int) -> Value:
    return Operation(op, (Integer(left), Integer(as_index(right))), TRUTH)


def seldom(condition: Value) -> Value:
    """The same condition, which tells the C compiler to favour the code for when it fails."""
    return Operation("seldom", (condition,), TRUTH)


def sign_test(index: Index, equality: bool) -> Value:
    """`index >= 0` or `index == 0`, with the negative terms moved to the right."""
    left = Index(tuple(term for term in index.terms if term[1] > 0), 0)
    if left is ZERO:
        return compare("==" if equality else "<=", index.offset - index, index.offset)
    return compare("==" if equality else ">=", left, left - index)


def lane_list(numbers: Sequence[int]) -> Value:
    entries = tuple(Integer(constant(number)) for number in numbers)
    return Operation("list", entries, Type(Kind.INTEGER, len(entries)))


def first_lanes(count: Index, lanes: int) -> Value:
    """The mask of the lanes below `count`, which may be any integer."""
    return operate("<", lane_list(range(lanes)), Integer(clamp(count, lanes)))
