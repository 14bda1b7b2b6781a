"""Questions about expressions that both scheduling and lowering ask."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import lru_cache

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, in_range, ranges_of
from autograd_compiler.ir.expr import Apply, Axis, Const, Expr, Read, Reduce, conjuncts
from autograd_compiler.ir.index import ZERO, Index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.passes.scope import DIVISIONS

LAZY_OPS = ("select", "&&", "||")  # these always evaluate their first argument, and only that
SEARCHES = {"argmax": "max", "argmin": "min"}  # each finds that extreme as well
LONGEST_SEARCH = 2**31 - 1  # positions must fit in a vector's lanes


@lru_cache(maxsize=1024)
def flat_offset(read: Read) -> Index:
    offset = ZERO
    for subscript, extent in zip(read.subscripts, read.tensor.shape, strict=True):
        offset = offset * extent + subscript
    return offset


def can_fail(node: Node, integer_data: bool) -> bool:
    """Whether this node itself, its children aside, needs a check at run time."""
    match node:
        case ix.Quotient() | ix.Remainder():
            return not node.divisor.value
        case Apply(op, (_, divisor)) if integer_data and op in DIVISIONS:
            return not (isinstance(divisor, Const) and abs(divisor.value) >= 1)
    return isinstance(node, ix.Checked)


@lru_cache(maxsize=1024)
def is_regular(node: Node) -> bool:
    """Whether every subscript and limit in the node is known without data, and needs no check."""
    return not any(isinstance(part, ix.Lookup | ix.Checked) for part in walk(node))


@lru_cache(maxsize=1024)
def needs_each_lane(index: Index, vector: str | None) -> bool:
    """Whether each value of the vector index has to read or check something of its own."""
    parts = (part for part in walk(index) if vector in part.free)
    return any(isinstance(part, ix.Lookup) or can_fail(part, False) for part in parts)


def is_safe(
    value: Expr, ranges: Ranges, integer_data: bool = False, trusted: Container[Read] = ()
) -> bool:
    """Whether `value` may be evaluated, every branch of it, anywhere in the ranges."""
    nodes = list(walk(value))
    inner = ranges_of(axis for node in nodes if isinstance(node, Reduce) for axis in node.axes)
    ranges = {**ranges, **inner}
    return not any(can_fail(node, integer_data) for node in nodes) and all(
        in_range(subscript, extent, ranges)
        for node in nodes
        if isinstance(node, Read) and node not in trusted
        for subscript, extent in zip(node.subscripts, node.tensor.shape, strict=True)
    )


def outer_reductions(*values: Expr, lazy_too: bool = False) -> Iterator[Reduce]:
    """The reductions that lie inside no other and, unless `lazy_too`, are always evaluated."""
    seen: set[Expr] = set()
    stack = list(reversed(values))
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Reduce):
            yield node
        elif isinstance(node, Apply):
            stack += reversed(node.args if lazy_too or node.op not in LAZY_OPS else node.args[:1])


def guard_of(total: Reduce) -> tuple[list[Expr], Expr]:
    """The conditions and the term of `sum(select(conditions, term, 0))`. Others have none."""
    match total:
        case Reduce("sum", _, Apply("select", (condition, term, Const(0.0)))):
            return conjuncts(condition), term
    return [], total.body


def can_cut(axis: Axis) -> bool:
    """Whether an axis's blocks can be counted without data, as loops and the workspace need."""
    return axis.start is ZERO and is_regular(axis.stop)


def clamp(count: Index, most: int) -> Index:
    return ix.minimum(ix.maximum(count, 0), most)


def is_open(extent: Index) -> bool:
    """Whether an extent is up to the caller, and no block has bounded it yet."""
    return extent.value is None and not extent.free


def possible_values(extent: Index) -> set[int] | None:
    """Every value that an extent takes, if they are few. `min(8, 20 - 8*b)` is 8 or 4."""
    if extent.value is not None:
        return {extent.value}
    match extent.atom:
        case ix.Extreme("min", rest, ix.Index((), whole)):
            if whole > 0 and all(n % whole == 0 for _, n in rest.terms):
                return {whole, rest.offset % whole}
    return None
