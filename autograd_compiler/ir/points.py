"""Integer expressions and conditions at one point: given values for their indices and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import prod

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import Atom, Index
from autograd_compiler.ir.node import Node, walk

Point = Mapping[Atom, int]  # the values of `Var`s and `Size`s


class Undecided(Exception):
    """The value depends on data or on something that the point lacks, or divides by zero."""


def value_at(index: Index, point: Point) -> int:
    return index.offset + sum(n * _atom_at(atom, point) for atom, n in index.terms)


def _atom_at(atom: Atom, point: Point) -> int:
    if atom in point:
        return point[atom]
    match atom:
        case ix.Quotient(dividend, divisor) if by := value_at(divisor, point):
            return value_at(dividend, point) // by
        case ix.Remainder(dividend, divisor) if by := value_at(divisor, point):
            return value_at(dividend, point) % by
        case ix.Product(factors):
            return prod(_atom_at(factor, point) for factor in factors)
        case ix.Extreme(op, left, right):
            return (min if op == "min" else max)(value_at(left, point), value_at(right, point))
        case ix.Checked(index, _):
            return value_at(index, point)
    raise Undecided


def holds_at(condition: Expr, point: Point) -> bool:
    match condition:
        case ex.Constraint(index, equality):
            return value_at(index, point) == 0 if equality else value_at(index, point) >= 0
        case ex.Apply("&&" | "||" as op, parts):
            return (all if op == "&&" else any)(holds_at(part, point) for part in parts)
        case ex.Apply("!", (part,)):
            return not holds_at(part, point)
    raise Undecided


def sizes_in(*roots: Node) -> list[str]:
    return [node.name for node in walk(*roots) if isinstance(node, ix.Size)]


def uses_data(*roots: Node) -> bool:
    return any(isinstance(node, ix.Lookup | ex.Read) for node in walk(*roots))


def search(
    conditions: Sequence[Expr], axes: Sequence[Axis], sizes: Point, *, edge: int, tries: int
) -> Point | None:
    """Looks for a point that meets the conditions, within `edge` of the ends of each axis."""
    try:
        for point in islice(_points(axes, sizes, edge), tries):
            if point is not None and all(holds_at(condition, point) for condition in conditions):
                return point
    except Undecided:
        pass
    return None


def _points(axes: Sequence[Axis], outer: Point, edge: int) -> Iterator[Point | None]:
    """None stands for an empty inner range, so that those count as tries."""
    if not axes:
        yield outer
        return
    values = range(value_at(axes[0].start, outer), value_at(axes[0].stop, outer))
    if not values:
        yield None
    for value in dict.fromkeys((*values[:edge], *values[-edge:])):
        yield from _points(axes[1:], {**outer, ix.Var(axes[0].name): value}, edge)
