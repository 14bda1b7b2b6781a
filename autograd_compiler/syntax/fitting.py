"""The longest range `0:n` of an index that keeps some reads inside their tensors.

For `X<H>[2*p + r]` with `r in 0:3`: the subscript is at most `2*p + 2`, which is below `H` while
`p <= (H - 3)//2`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import sets
from autograd_compiler.ir.bounds import Ranges, bound, nonnegative
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.points import sizes_in, uses_data


def longest_range(name: str, reads: Sequence[tuple[Index, Index]], others: Ranges) -> Index | None:
    """Each read is a subscript and its axis's extent. None if they set no limit."""
    stops = []
    for subscript, extent in dict.fromkeys(reads):
        for room in (extent - 1 - subscript, subscript):
            least = bound(room, others, upper=False)
            if least is None or uses_data(least) or not least.free <= {name}:
                continue
            has_sizes = sizes_in(room, *sets.relevant_axes([room], others))
            if not has_sizes and not _is_steady(room):
                stops += _first_escape(name, room, others)
            elif (last := _last(name, least)) is not None:
                stops.append(last + 1)
    return reduce(ix.minimum, dict.fromkeys(stops)) if stops else None


def _last(name: str, room: Index) -> Index | None:
    """The last value of the index at which `room >= 0`, if it falls as the index grows."""
    moving = [(atom, n) for atom, n in room.terms if name in atom.free]
    if len(moving) != 1:
        return None
    atom, n = moving[0]
    rest = room - atom.alone * n
    match atom:
        case ix.Var() if n < 0:
            return rest // -n
        case ix.Product(factors) if n < 0 and factors.count(ix.Var(name)) == 1:
            stride = ix.product(factor.alone for factor in factors if factor is not ix.Var(name))
            return rest // (stride * -n) if not stride.free and nonnegative(stride, {}) else None
        case ix.Quotient(dividend, divisor) if not divisor.free and nonnegative(divisor, {}):
            if n < 0:
                return _last(name, (rest // -n + 1) * divisor - 1 - dividend)
            return _last(name, dividend + rest // n * divisor)
        case ix.Extreme(op, left, right):
            sides = [_last(name, rest + side * n) for side in (left, right)]
            found = [side for side in sides if side is not None]
            if (op == "min") == (n > 0):  # both sides must leave room
                return reduce(ix.minimum, found) if found else None
            return ix.maximum(*found) if len(found) == 2 else None
    return None


def _is_steady(index: Index) -> bool:
    """Whether it is sums and quotients in which each index stands once."""
    uses = [name for atom, _ in index.terms for name in atom.free]
    return len(uses) == len(set(uses)) and all(
        isinstance(atom, ix.Var)
        or (isinstance(atom, ix.Quotient) and not atom.divisor.terms and _is_steady(atom.dividend))
        for atom, _ in index.terms
    )


def _first_escape(name: str, room: Index, others: Ranges) -> list[Index]:
    """For such as `i % 5` or `i + i//2`, when every size is known."""
    ranges = {name: ex.Axis(name, ix.ZERO, ix.constant(limits.ELEMENTS)), **others}
    if nonnegative(room, ranges):
        return []
    first = sets.least(name, [ex.at_least(-1, room)], ranges)
    return [ix.constant(first)] if first else []  # an escape at 0 is an error, not an empty range
