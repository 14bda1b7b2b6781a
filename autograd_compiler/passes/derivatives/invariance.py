"""Finding the extremes that the outputs do not depend on, such as the shift in a softmax.

Suppose that `m[n]` grows by any `δ[n]`. Then `X[n,d] - m[n]` gains `-δ[n]`, its exponential and the
sum of those over `d` are both scaled by `exp(-δ[n])`, and their quotient stays as it was. If every
output stays, the gradient of `m` is exactly 0: it needs no `argmax`, no sum and no scatter.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from functools import cache
from math import isinf

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import NOUGHT, Apply, Const, Expr, Read, Reduce, Tensor, apply
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.build import map_definitions
from autograd_compiler.passes.dataflow import readers_of
from autograd_compiler.passes.terms import element_at


def detach_shifts(program: Program) -> Program:
    """Puts `stop_gradient` around each such `max` or `min`. No derivative changes."""
    definitions = list(program.definitions)
    places = {each.tensor: place for place, each in enumerate(definitions)}
    readers = readers_of(definitions)

    def is_needless(owner: Definition, peak: Reduce) -> bool:
        changes: dict[Tensor, tuple[Definition, _Change]] = {}
        pending, queued = [places[owner.tensor]], {owner.tensor}
        while pending:
            each = definitions[heapq.heappop(pending)]
            change = _change_of(each.body, peak if each is owner else None, changes)
            if change is _STAYS:
                continue
            following = readers.get(each.tensor, set())
            recurs = any(places[reader] <= places[each.tensor] for reader in following)
            if change is _UNKNOWN or recurs or each.tensor in program.outputs:
                return False
            changes[each.tensor] = each, change
            for reader in following - queued:
                heapq.heappush(pending, places[reader])
            queued |= following
        return True

    def detached(owner: Definition) -> Definition:
        peaks = (n for n in walk(owner.body) if isinstance(n, Reduce) and n.op in ("max", "min"))
        found: dict[Expr, Expr] = {
            peak: apply("stop_gradient", peak) for peak in peaks if is_needless(owner, peak)
        }
        return Replace(found).definition(owner) if found else owner

    return map_definitions(program, detached)


@dataclass(frozen=True)
class _Change:
    """A value gains `times * amount`, or if `scaled` is multiplied by the exponential of that."""

    amount: Expr
    times: int
    scaled: bool


_STAYS, _UNKNOWN = _Change(NOUGHT, 0, False), _Change(NOUGHT, 0, True)


def _change_of(
    root: Expr, peak: Reduce | None, known: dict[Tensor, tuple[Definition, _Change]]
) -> _Change:
    @cache
    def is_touched(node: Node) -> bool:
        is_changed = node is peak or isinstance(node, Read) and node.tensor in known
        return is_changed or any(map(is_touched, node.children))

    @cache
    def change(node: Expr) -> _Change:
        if not is_touched(node):
            return _STAYS
        if node is peak:
            return _Change(Tensor("δ", ())[map(ix.var, sorted(node.free))], 1, False)
        match node:
            case Read(tensor, subscripts) if not any(map(is_touched, subscripts)):
                definition, found = known[tensor]
                amount = element_at(definition.replace(body=found.amount), node)
                return _Change(amount, found.times, found.scaled)
            case Reduce(op, axes, body) if not any(map(is_touched, axes)):
                found = change(body)
                keeps = ("sum", "max", "min") if found.scaled else ("logsumexp", "max", "min")
                is_even = found.amount.free.isdisjoint(axis.name for axis in axes)
                return found if found is _STAYS or is_even and op in keeps else _UNKNOWN
            case Apply("stop_gradient", _):
                return _UNKNOWN
            case Apply(op, args):
                changes = list(map(change, args))
                if all(found is _STAYS for found in changes):
                    return _STAYS
                return _UNKNOWN if _UNKNOWN in changes else _through(op, args, changes)
        return _UNKNOWN

    return change(root)


def _through(op: str, args: tuple[Expr, ...], changes: list[_Change]) -> _Change:
    """How an operation's result changes, given how its arguments do."""
    first, last = changes[0], changes[-1]
    scaled = {change.scaled for change in changes if change is not _STAYS}
    match op:
        case "exp" | "log" if first.scaled == (op == "log"):
            return _Change(first.amount, first.times, not first.scaled)
        case "neg":
            return first if first.scaled else _Change(first.amount, -first.times, False)
        case "+" | "-" if scaled == {False}:
            return _combined(first, last, 1 if op == "+" else -1)
        case "+" | "-" if first == last:
            return first
        case "*" | "/" if scaled == {True}:
            return _combined(first, last, 1 if op == "*" else -1)
        case "*" | "/" if last is _STAYS:
            return _Change(apply(op, first.amount, args[1]), first.times, False)
        case "*" if first is _STAYS:
            return _Change(last.amount * args[0], last.times, False)
        case "select" if first is _STAYS:
            branches = zip(args[1:], changes[1:], strict=True)
            moving = {change for arg, change in branches if not _absorbs(arg, True in scaled)}
            return moving.pop() if len(moving) == 1 else _UNKNOWN
    return _UNKNOWN


def _combined(left: _Change, right: _Change, sign: int) -> _Change:
    if left is not _STAYS and right is not _STAYS and left.amount is not right.amount:
        return _UNKNOWN
    some, times = right if left is _STAYS else left, left.times + sign * right.times
    return _Change(some.amount, times, some.scaled) if times else _STAYS


def _absorbs(value: Expr, scaled: bool) -> bool:
    """Whether the value is its own multiple, as 0 is, or its own shift, as `-inf` is."""
    return isinstance(value, Const) and (isinf(value.value) or scaled and value.value == 0)
