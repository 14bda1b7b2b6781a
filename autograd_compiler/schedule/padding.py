"""Guards as padding. A guard costs a test for each term, and padding only a copy of the operand."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from math import isfinite
from operator import mul

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import Ranges, axes_behind, ranges_of
from autograd_compiler.ir.expr import Apply, Const, Constraint, Expr, Read, Reduce
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.passes.guards import reads_in_range
from autograd_compiler.passes.terms import factors
from autograd_compiler.schedule.facts import guard_of, is_regular, is_safe


@dataclass(frozen=True)
class Padded:
    """`select(guard, read, fill)`, where the guard only keeps each subscript within limits."""

    node: Expr
    guard: Expr
    read: Read
    fill: Const
    starts: tuple[tuple[int, Index], ...]  # an axis of the tensor, and its first subscript
    stops: tuple[tuple[int, Index], ...]
    condition: Expr  # the part of the guard that is the same throughout the nest


def as_padded(node: Expr, inner: Collection[str]) -> Padded | None:
    """Reads a guard as limits that do not move with the `inner` indices, if it can be."""
    match node:
        case Apply("select", (guard, Read() as read, Const() as fill)) if (
            is_regular(node) and not read.tensor.integer
        ):
            starts, stops, constant = [], [], []
        case _:
            return None
    for part in ex.conjuncts(guard):
        if not isinstance(part, Constraint):
            return None
        if part.free.isdisjoint(inner):
            constant.append(part)
            continue
        for axis, subscript in enumerate(() if part.equality else read.subscripts):
            if (start := subscript - part.index).free.isdisjoint(inner):
                starts.append((axis, start))
                break
            if (last := part.index + subscript).free.isdisjoint(inner):
                stops.append((axis, last + 1))
                break
        else:
            return None
    return Padded(node, guard, read, fill, tuple(starts), tuple(stops), ex.all_of(constant))


def hoist_guards(total: Reduce) -> Expr:
    """Tests once, outside a sum, the limits that are the same for all of its terms."""
    guards, term = guard_of(total)
    summed = {axis.name for axis in total.axes}
    limits = (g for g in guards if isinstance(g, Constraint) and g.free and is_safe(g, {}))
    outer = [guard for guard in limits if guard.free.isdisjoint(summed) and is_regular(guard)]
    if not outer:
        return total
    inner = ex.all_of(guard for guard in guards if guard not in outer)
    return ex.select(ex.all_of(outer), total.replace(body=ex.select(inner, term, 0.0)), 0.0)


class SinkGuards(Mutator):
    """The reverse, for a condition that is the same for the whole call, such as `N >= 1`."""

    def rewrite_expr(self, node: Expr) -> Expr:
        match node:
            case Apply("select", (guard, Reduce("sum") as total, Const(0.0))) if not guard.free:
                ends = (end for axis in total.axes for end in (axis.start, axis.stop))
                if all(is_safe(ex.IndexValue(end), {}) for end in ends):
                    guards, term = guard_of(total)
                    body = ex.select(ex.all_of([guard, *guards]), term, 0.0)
                    return Reduce("sum", total.axes, body)
        return node if isinstance(node, Reduce) else super().rewrite_expr(node)


def pad_factors(total: Reduce, ranges: Ranges) -> tuple[Reduce, Expr | None] | None:
    """Turns `sum(select(0 <= h-r < P, dY[h-r] * F[r], 0))` into `sum(pad(dY[h-r], 0) * F[r])`.

    Also gives the factor that now meets zeros, if there is one. The two sums are the same only
    while it is finite.
    """
    guards, term = guard_of(total)
    parts = factors(term)
    reads = [part for part in parts if not (isinstance(part, Const) and isfinite(part.value))]
    if not all(isinstance(read, Read) and is_regular(read) for read in reads):
        return None
    limits = [g for g in guards if isinstance(g, Constraint) and not g.equality and is_regular(g)]
    own = {
        read: [g for g in limits if any(g.free and g.free == s.free for s in read.subscripts)]
        for read in reads
        if isinstance(read, Read)
    }
    moved = {guard for guards in own.values() for guard in guards}
    exposed = [read for read in reads if isinstance(read, Read) and len(own[read]) < len(moved)]
    if not moved or len(exposed) > 1 or exposed and len(parts) > len(reads):
        return None
    if not all(_inside(read, own[read], ranges) for read in own):
        return None
    # The test of that factor runs even if the nest is empty, so only its own ranges can vouch.
    if not all(_inside(r, own[r], ranges_of(axes_behind(r.free, ranges))) for r in exposed):
        return None
    staying = [guard for guard in guards if guard not in moved]
    if not all(is_safe(guard, ranges) for guard in staying):
        return None  # a condition that stays may read data under one that moves
    padded = [ex.select(ex.all_of(own[p]), p, 0.0) if isinstance(p, Read) else p for p in parts]
    body = ex.select(ex.all_of(staying), reduce(mul, padded), 0.0)
    return total.replace(body=body), padded[parts.index(exposed[0])] if exposed else None


def _inside(read: Read, guards: Sequence[Expr], ranges: Ranges) -> bool:
    return is_safe(read, ranges) or reads_in_range(read, guards, ranges)
