"""Guards: the conditions under which a value counts, as in `select(guard, value, 0)`.

They are tested in order, because one may be what keeps the next one's reads in range. Only a guard
that is mere arithmetic may move ahead of others.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeGuard

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, Tighten, nonnegative, ranges_of
from autograd_compiler.ir.expr import NOUGHT, Axis, Constraint, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import index_names, substitute, substitute_index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.ir.sets import negate, plainly_implies
from autograd_compiler.passes.terms import contains, divides, is_positional

Guards = tuple[Expr, ...]


def guarded(guards: Iterable[Expr], value: Expr, otherwise: Expr = NOUGHT) -> Expr:
    return value if value is otherwise else ex.select(ex.all_of(guards), value, otherwise)


def peel(value: Expr) -> tuple[Guards, Expr]:
    """The inverse of `guarded`: `select(a, select(b, 0, x), 0)` is `x` under `a` and `!b`."""
    guards: list[Expr] = []
    while isinstance(value, ex.Apply) and value.op == "select" and NOUGHT in value.args[1:]:
        condition, then, otherwise = value.args
        guards += ex.conjuncts(condition if otherwise is NOUGHT else negate(condition))
        value = then if otherwise is NOUGHT else otherwise
    return tuple(guards), value


@lru_cache(maxsize=4096)
def is_arithmetic(node: Node) -> bool:
    """Whether this is arithmetic on indices and sizes that reads no data and cannot fail."""
    for part in walk(node):
        if isinstance(part, ix.Quotient | ix.Remainder) and part.divisor.free:
            return False
        if isinstance(part, ix.Checked | ix.Lookup):
            return False
        if isinstance(part, Expr) and not isinstance(part, Constraint):
            return False
    return True


def without_quotient(condition: Expr) -> Expr:
    """An inequality with its division multiplied out: `(h-r)//2 < P` is `h-r < 2*P`."""
    if not isinstance(condition, Constraint) or condition.equality:
        return condition
    quotients = [
        (atom, n)
        for atom, n in condition.index.terms
        if isinstance(atom, ix.Quotient) and atom.free
    ]
    if len(quotients) != 1:
        return condition
    (quotient, n), by = quotients[0], quotients[0][0].divisor
    if abs(n) != 1 or by.free or not nonnegative(by, {}):
        return condition
    rest = (condition.index - quotient.alone * n) * by
    gap = rest + quotient.dividend if n > 0 else rest + by - 1 - quotient.dividend
    return without_quotient(ex.at_least(gap, 0))


def is_implied(condition: Expr, facts: Sequence[Expr], ranges: Ranges) -> bool:
    """Whether an inequality follows from the ranges and at most one of the facts."""
    condition = without_quotient(condition)
    if not isinstance(condition, Constraint) or condition.equality:
        return False
    if plainly_implies([without_quotient(fact) for fact in facts], condition, ranges):
        return True
    # An index over `0:H*W` has a value, so `W >= 1`.
    factor = condition.index + 1
    return not factor.free and any(
        nonnegative(factor, {}) and ratio(axis.extent, factor) for axis in ranges.values()
    )


def may_divide_by_zero(root: Node, facts: Sequence[Expr], ranges: Ranges) -> bool:
    """Whether a divisor of indices is not proved positive. `i%K` is safe in a loop over `0:K`."""
    divisors = (part.divisor for part in walk(root) if isinstance(part, ix.Quotient | ix.Remainder))
    return not all(by.value or is_implied(ex.at_least(by, 1), facts, ranges) for by in divisors)


def safe_to_test(guards: Iterable[Expr], ranges: Ranges) -> list[Expr]:
    """The arithmetic guards that cannot fail if they leave a sum, which may have had no terms."""
    safe: list[Expr] = []
    for guard in filter(is_arithmetic, guards):
        if not may_divide_by_zero(guard, safe, ranges):
            safe.append(guard)
    return safe


def ratio(multiple: Index, of: Index) -> Index | None:
    """`multiple / of`, if that is plainly a whole number."""
    if multiple is of or multiple is -of:
        return ix.constant(1 if multiple is of else -1)
    if of.value:
        return multiple // of if multiple % of is ix.ZERO else None
    if len(of.terms) != 1 or of.offset or multiple.offset:
        return None
    (divisor, by), result = of.terms[0], ix.ZERO
    for atom, n in multiple.terms:
        left = list(ix.factors_of(atom))
        for factor in ix.factors_of(divisor):
            if factor not in left or n % by:
                return None
            left.remove(factor)
        result += ix.product(factor.alone for factor in left) * (n // by)
    return result


def essential(guards: Iterable[Expr], ranges: Ranges, given: Sequence[Expr] = ()) -> list[Expr]:
    """The guards that say something new, in a safe order, or `[FALSE]` if they cannot hold."""
    tighten = Tighten(ranges)
    tightened = ex.all_of(tighten.expr(without_quotient(tighten.expr(g))) for g in guards)
    kept = _tightest(sorted(ex.conjuncts(tightened), key=safety))
    # `i%K == 0` implies `K >= 1`, but cannot be tested without it.
    harmless = {g for g in kept if is_arithmetic(g) and not may_divide_by_zero(g, [], ranges)}
    for guard in [guard for guard in kept if isinstance(guard, Constraint)]:
        earlier = set(kept[: kept.index(guard)])
        facts = [g for g in kept if g is not guard and (g in earlier or g in harmless)]
        if is_implied(negate(guard), facts, ranges):
            return [ex.FALSE]
        if is_implied(guard, [*given, *facts], ranges):
            kept.remove(guard)
    return kept


def _tightest(guards: list[Expr]) -> list[Expr]:
    """Of `i >= 1` and `i >= 5`, keeps the second. A long chain of cases has many such guards."""
    kept: dict[object, Expr] = {}
    for guard in guards:
        if isinstance(guard, Constraint) and not guard.equality and is_arithmetic(guard):
            rival = kept.get(guard.index.terms)
            if not isinstance(rival, Constraint) or guard.index.offset < rival.index.offset:
                kept[guard.index.terms] = guard
        else:
            kept[guard] = guard
    return list(kept.values())


def safety(guard: Expr) -> int:
    """A key that sorts guards safely: those on sizes, which may guard a division, go first."""
    if is_positional(guard) and not guard.free and not contains(guard, ix.Checked):
        return int(divides(guard))
    return 1 if is_arithmetic(guard) else 2


def branch_guards(node: ex.Apply) -> list[list[Expr]]:
    """For each argument, the guards under which it is evaluated."""
    first = node.args[0]
    holds, fails = ex.conjuncts(first), ex.conjuncts(negate(first))
    lazy = {"select": [[], holds, fails], "&&": [[], holds], "||": [[], fails]}
    return lazy.get(node.op, [[]] * len(node.args))


def reads_in_range(root: Node, facts: Sequence[Expr], ranges: Ranges) -> bool:
    """Whether the facts and ranges, with the guards under `root`, are enough for all its reads."""
    seen: set[tuple[Node, Guards]] = set()
    stack: list[tuple[Node, Guards, Ranges]] = [(root, tuple(facts), ranges)]
    while stack:
        node, known, ranges = stack.pop()
        if isinstance(node, ex.Read):
            for subscript, extent in zip(node.subscripts, node.tensor.shape, strict=True):
                if not all(is_implied(c, known, ranges) for c in ex.within(subscript, 0, extent)):
                    return False
        if isinstance(node, ex.Reduce):
            node = apart(node, ranges)
            inside = {**ranges, **ranges_of(node.axes)}
            if not all(reads_in_range(child, known, inside) for child in node.children):
                return False
            continue
        extra = branch_guards(node) if isinstance(node, ex.Apply) else [[]] * len(node.children)
        for child, more in zip(node.children, extra, strict=True):
            if (key := (child, (*known, *more))) not in seen:
                seen.add(key)
                stack.append((*key, ranges))
    return True


def apart(node: ex.Reduce, outer: Iterable[str]) -> ex.Reduce:
    """The reduction, with its indices renamed where they would hide one of `outer`."""
    outer = set(outer) | node.free
    if all(axis.name not in outer for axis in node.axes):
        return node
    taken = outer | index_names(node)
    renamed: dict[str, Index] = {}
    axes = []
    for axis in node.axes:
        name = fresh_name(axis.name, taken) if axis.name in outer else axis.name
        taken.add(name)
        axes.append(Axis(name, *(substitute_index(b, renamed) for b in (axis.start, axis.stop))))
        renamed[axis.name] = ix.var(name)
    return ex.Reduce(node.op, tuple(axes), substitute(node.body, renamed))


def unit_indices(gap: Index) -> list[str]:
    """The indices that `gap == 0` gives outright: each occurs once, with coefficient 1 or -1."""
    names = [atom.name for atom, n in gap.terms if isinstance(atom, ix.Var) and abs(n) == 1]
    return [name for name in names if sum(name in atom.free for atom, _ in gap.terms) == 1]


def scatter_index(guard: Expr, summed: set[str], outer: Iterable[str]) -> str | None:
    """`z`, if the guard is `e == z` where `e` uses a summed index and `z` is an outer one."""
    if not isinstance(guard, Constraint) or not guard.equality or guard.free.isdisjoint(summed):
        return None
    return next((z for z in unit_indices(guard.index) if z in outer and z not in summed), None)


def is_scatter(value: Expr) -> bool:
    """Whether this is a sum with an equation that gives one of the indices around it."""
    if not isinstance(value, ex.Reduce) or value.op != "sum":
        return False
    summed = {axis.name for axis in value.axes}
    return any(scatter_index(guard, summed, value.free) for guard in peel(value.body)[0])


def is_gathered_sum(value: Expr) -> TypeGuard[ex.Reduce]:
    return isinstance(value, ex.Reduce) and value.op == "sum" and not is_scatter(value)
