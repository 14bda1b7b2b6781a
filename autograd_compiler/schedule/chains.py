"""How many additions in a row a float32 total may take, and how many a loop may bring it."""

from __future__ import annotations

from functools import reduce
from math import inf

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, bound
from autograd_compiler.ir.index import Index
from autograd_compiler.schedule.facts import is_regular

# A float32 sum loses about a unit in the last place for each few terms, once they are alike.
CHAIN, LONG_SUM, LONG_SUM_CHAIN = 4096, 1 << 16, 256


def most_trips(extent: Index, ranges: Ranges, cases: int = 8) -> Index | None:
    """A bound on an extent that depends on sizes alone, if there is one."""
    for atom, n in extent.terms if cases > 1 else ():
        # Each side apart: `8*b : min(8*b + 8, N)` is at most 8 long, whatever `b` is.
        if isinstance(atom, ix.Extreme) and (atom.op == "min") == (n > 0):
            sides = (extent + (side - atom.alone) * n for side in (atom.left, atom.right))
            found = [most for side in sides if (most := most_trips(side, ranges, cases // 2))]
            return reduce(ix.minimum, found) if found else None
    most = bound(extent, ranges, upper=True)
    return most if most and is_regular(most) else None


def ceiling(count: Index | None) -> float:
    """The most that a count can be, for any sizes."""
    if count is None or any(n < 0 for _, n in count.terms):
        return inf
    return max(0, count.offset + sum(n * _ceiling(atom) for atom, n in count.terms))


def _ceiling(atom: ix.Atom) -> float:
    match atom:
        case ix.Extreme(op, left, right):
            return (min if op == "min" else max)(ceiling(left), ceiling(right))
        case ix.Quotient(dividend, divisor) if (divisor.value or 0) > 0:
            most = ceiling(dividend)
            return most if most == inf else most // divisor.offset
    return inf
