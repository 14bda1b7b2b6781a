"""Sums of products: what to take out of a sum, and in which order to do the rest.

    sum[j,k](s[i] * A[i,j] * B[j,k] * x[k])

becomes

    sum[j](A[i,j] * sum[k](B[j,k] * x[k])) * s[i]

The result is a nest of sums. `share` gives each its own definition.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import isfinite, prod

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Apply, Axis, Const, Expr, Reduce
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import apart, guarded, is_scatter, peel
from autograd_compiler.passes.optimiser.canonical import Key, canonical
from autograd_compiler.passes.optimiser.inline import Inliner, Use
from autograd_compiler.passes.scope import Rewriter, Scope, scope_of
from autograd_compiler.passes.terms import (
    LONGEST_CHAIN,
    chain,
    contains,
    factors,
    is_delicate,
    is_plain,
    product,
    reads_in,
    summed,
    total,
)

WORTHWHILE = 0.75  # a new order must cost no more than this share of the old
MOST_SEARCHED = 4  # with more operands than this, opt_einsum picks the next pair
MOST_EXACT = 8  # and with more than this, it does so greedily


def contract(program: Program, model: Model) -> Program:
    """Orders every sum. The sums are planned together, so that they share partial products."""
    alone = _Contractor(model, Counter())
    result = alone.program(program)
    if any(count > 1 for count in alone.wanted.values()):
        together = _Contractor(model, alone.wanted)
        shared = together.program(program)
        result = shared if together.spent < alone.spent else result
    return _dissolve(result, model)


def _dissolve(program: Program, model: Model) -> Program:
    """Reorders across statements: `T = A·B; y = T·x` becomes `y = A·(B·x)`."""
    inliner = Inliner(program, model)

    def work(definitions: list[Definition]) -> float:
        return sum(model.least_work(each.body, scope_of(each)) for each in definitions)

    def choose(definition: Definition, uses: list[Use]) -> list[Definition] | None:
        if definition.tensor in inliner.outputs or definition.tensor in inliner.scans:
            return None
        if not _is_multilinear(definition.body) or len(uses) > MOST_SEARCHED:
            return None
        if any(len(use.scope.axes) == len(use.reader.indices) for use in uses):
            return None
        expanded = inliner.inlined(definition, uses)
        if expanded is None:
            return None
        readers = list(map(_Contractor(model, Counter(), divides=False).definition, expanded))
        before = work([inliner.definitions[reader.tensor] for reader in readers])
        # A scaled copy is never worth its memory, if every sum can apply the scale afterwards.
        is_scaled = sum(bool(part.free) for part in factors(definition.body)) == 1
        is_scaled &= not contains(definition.body, Reduce)
        allowance = 2 * len(uses) if is_scaled else WORTHWHILE
        return readers if work(readers) < before + allowance * work([definition]) else None

    return inliner.run(choose)


def _is_multilinear(value: Expr) -> bool:
    if isinstance(value, Reduce):
        return value.op == "sum" and _is_multilinear(value.body)
    parts = factors(value)
    return len(parts) > 1 and all(is_plain(part) or _is_multilinear(part) for part in parts)


@dataclass(frozen=True)
class _Plan:
    price: float
    value: Expr
    stages: tuple[tuple[Key, float], ...] = ()  # each partial product, and its full price


class _Contractor(Rewriter):
    def __init__(self, model: Model, sharers: Counter[Key], divides: bool = True) -> None:
        super().__init__()
        self.model = model
        self.divides = divides
        self.sharers = sharers  # how many sums are expected to split each partial product's price
        self.wanted: Counter[Key] = Counter()  # how many could use it
        self.spent = 0.0
        self._paid: set[Key] = set()
        self._offered: set[Key] = set()

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case Reduce("sum", outer, Reduce("sum", inner, body)) if not is_scatter(node.body):
                return self.rewrite(Reduce("sum", outer + inner, body), scope)
            case Reduce("sum", _, _) if not is_scatter(node):
                return self._sum(node, scope, self.divides)
        return node

    def _sum(self, node: Reduce, scope: Scope, divides: bool) -> Expr:
        names = {axis.name for axis in node.axes}
        guards, body = ((), node.body) if is_plain(node.body) else peel(node.body)
        is_box = all(axis.free.isdisjoint(names) for axis in node.axes)
        inner = scope.enter(node.axes)
        # Where no term counts the sum is 0, whatever its factors are, even NaN or out of range.
        filled = scope.unless_empty(node.axes) if is_box else []
        free_to_move = not guards and (is_box or not _may_be_empty(node, scope))

        def moved(value: Expr) -> Expr | None:
            if isinstance(value, Const) and isfinite(value.value) and value.value:
                return value
            if free_to_move and value.free.isdisjoint(names):
                return ex.select(ex.all_of(filled), value, 1)
            return None

        outside = [value for part in factors(body) if (value := moved(part))]
        inside = [part for part in factors(body) if not moved(part)]
        numbers = [value for value in outside if isinstance(value, Const)]
        if is_delicate([*numbers, *inside]):
            return node
        result: Expr = node.replace(body=guarded(guards, product(inside))) if outside else node
        match inside:
            case [Apply("/", (dividend, divisor))] if divides and (by := moved(divisor)):
                # One divisor only: the slope of `a/b` is `(a/b)/b`, so that nothing overflows.
                undivided = node.replace(body=guarded(guards, dividend))
                result = self._sum(undivided, scope, divides=False) / by
            case _ if is_box and not guards:
                better = self._reordered(inside, list(node.axes), scope, inner)
                if better and (not inside or self._is_no_loss(better.value, result, scope)):
                    self._commit(better)
                    result = _zero_unless(filled, better.value, scope)
        return product([*numbers, result, *(value for value in outside if value not in numbers)])

    def _is_no_loss(self, new: Expr, old: Expr, scope: Scope) -> bool:
        """A plan knows only a flat sum to beat, and the sum may have been written better."""
        return self.model.least_work(new, scope) * WORTHWHILE <= self.model.least_work(old, scope)

    def _commit(self, plan: _Plan) -> None:
        self.spent += plan.price - sum(self._share(key, price) for key, price in plan.stages)
        self.spent += sum(price for key, price in plan.stages if key not in self._paid)
        self._paid.update(key for key, _ in plan.stages)

    def _share(self, key: Key, price: float) -> float:
        return 0 if key in self._paid else price / max(1, self.sharers[key])

    def _reordered(
        self, operands: list[Expr], axes: list[Axis], scope: Scope, inner: Scope
    ) -> _Plan | None:
        """A way to do a sum over a box that is not empty, if there is any but the plain one."""
        operands, axes, inner = _flattened(operands, axes, inner)
        used = frozenset[str]().union(*(operand.free for operand in operands))
        counts = [ex.IndexValue(axis.extent) for axis in axes if axis.name not in used]
        axes = [axis for axis in axes if axis.name in used]
        plan = self._split_terms(operands, axes, scope)
        if plan is None:
            self._offered = set()
            plan = self._best(_grouped(operands), axes, inner)
            self.wanted.update(self._offered)
            if not plan.stages and not counts:
                self.spent += plan.price
                return None
        value = product([*counts, plan.value] if operands else counts)
        return _Plan(plan.price, value, plan.stages)

    def _split_terms(self, operands: list[Expr], axes: list[Axis], scope: Scope) -> _Plan | None:
        """`sum[i,j](a[i] + b[j])` is two sums. A difference stays whole: its parts may be huge."""
        terms = chain(operands[0], "+") if len(operands) == 1 else []
        if len(terms) < 2 or any(all(axis.name in term.free for axis in axes) for term in terms):
            return None
        filled = scope.given(ex.all_of(scope.unless_empty(axes)))
        return _Plan(0, total([self.rewrite(summed(axes, term), filled) for term in terms]))

    def _best(self, operands: list[Expr], axes: list[Axis], scope: Scope) -> _Plan:
        names = {axis.name for axis in axes}
        inside = [operand for operand in operands if operand.free & names]
        if inside and len(inside) < len(operands):
            plan = self._best(inside, axes, scope)
            outside = (operand for operand in operands if operand not in inside)
            return _Plan(plan.price, product([plan.value, *outside]), plan.stages)
        plain = _Plan(self._steps(operands, scope), summed(axes, product(operands)))
        best = None
        for group, closed in self._first_stages(operands, axes, scope):
            chosen = [operands[n] for n in group]
            others = [operand for n, operand in enumerate(operands) if n not in group]
            stage = summed(closed, product(chosen))
            overlap = _overlap(stage, self.model.lengths(scope))
            elements = self.model.box(stage.free, scope) / overlap
            price = self._steps(chosen, scope) / overlap + 2 * elements * self.model.price(elements)
            key = canonical(stage, scope)[0]
            self._offered.add(key)
            others.insert(group[0], stage)
            rest = self._best(others, [axis for axis in axes if axis not in closed], scope)
            plan = _Plan(
                self._share(key, price) + rest.price, rest.value, ((key, price), *rest.stages)
            )
            best = plan if best is None or plan.price < best.price else best
        return best if best and best.price <= WORTHWHILE * plain.price else plain

    def _steps(self, operands: list[Expr], scope: Scope) -> float:
        """The cost of one flat sum, where a multiply and an add are one operation."""
        names = (name for operand in operands for name in operand.free)
        return self.model.box(names, scope) * max(1, len(operands) - 1)

    def _first_stages(
        self, operands: list[Expr], axes: list[Axis], scope: Scope
    ) -> Iterator[tuple[tuple[int, ...], list[Axis]]]:
        """Which operands might be multiplied first, and the axes to sum their product over."""
        lengths = self.model.lengths(scope)
        if len(operands) == 1 and len(axes) > 1:  # a wide box filter goes an axis at a time
            if _overlap(summed(axes[-1:], operands[0]), lengths) > 1:
                yield (0,), axes[-1:]
        elif len(operands) > MOST_SEARCHED and axes:
            pair = _next_pair(operands, axes, lengths)
            yield pair, _private_axes(pair, operands, axes)
        elif len(operands) > 1 and axes:
            for size in (1, 2) if len(operands) > 2 else (1,):
                for group in combinations(range(len(operands)), size):
                    if (closed := _private_axes(group, operands, axes)) or size == 2:
                        yield group, closed


def _private_axes(group: tuple[int, ...], operands: list[Expr], axes: list[Axis]) -> list[Axis]:
    others = [operand for n, operand in enumerate(operands) if n not in group]
    return [axis for axis in axes if all(axis.name not in other.free for other in others)]


def _next_pair(
    operands: list[Expr], axes: list[Axis], lengths: dict[str, float]
) -> tuple[int, ...]:
    from opt_einsum import paths  # type: ignore[import-untyped]

    # Numbers as labels: the order of a set of strings differs from run to run.
    labels = {name: n for n, name in enumerate(lengths)}
    inputs = [frozenset(labels[name] for name in operand.free) for operand in operands]
    output = frozenset[int]().union(*inputs) - {labels[axis.name] for axis in axes}
    sizes = {labels[name]: max(1, round(length)) for name, length in lengths.items()}
    if len(operands) <= MOST_EXACT:
        path = paths.dynamic_programming(inputs, output, sizes)
    else:  # the pair with the smallest result
        path = paths.greedy(inputs, output, sizes, cost_fn=lambda size, *_: size)
    step = next(step for step in path if len(step) > 1)
    return tuple(sorted(step)[:2])


def _zero_unless(conditions: list[Expr], value: Expr, scope: Scope) -> Expr:
    """`select(conditions, value, 0)`. A sum stays outermost, and is 0 anyway where it is empty."""
    if not isinstance(value, Reduce) or value.op != "sum":
        return guarded(conditions, value)
    others = (each for each in conditions if each not in scope.unless_empty(value.axes))
    return Reduce("sum", value.axes, guarded(others, value.body))


def _overlap(value: Expr, lengths: dict[str, float]) -> float:
    """How often each value repeats, because some indices occur only together, as in `X[p+r]`."""
    subscripts = dict.fromkeys(at for read in reads_in(value) for at in read.subscripts)
    overlap = 1.0
    for window in subscripts:
        is_alone = all(
            other is window or other.free.isdisjoint(window.free) for other in subscripts
        )
        if len(window.free) > 1 and window.free <= value.free and is_alone:
            names = sorted(window.free)
            span = sum(lengths[name] * abs(window.coefficient(name)) for name in names)
            if all(map(window.coefficient, names)):
                overlap *= max(1, prod(lengths[name] for name in names) / max(1, span))
    return overlap


def _may_be_empty(node: Reduce, scope: Scope) -> bool:
    return any(scope.enter(node.axes[:n]).unless_empty([axis]) for n, axis in enumerate(node.axes))


def _flattened(
    operands: list[Expr], axes: list[Axis], inner: Scope
) -> tuple[list[Expr], list[Axis], Scope]:
    """Opens the factors that are themselves sums of products over a box that is never empty."""
    flat: list[Expr] = []
    pending = operands[::-1]
    while pending:
        operand = pending.pop()
        if (
            isinstance(operand, Reduce)
            and operand.op == "sum"
            and len(flat) + len(pending) < LONGEST_CHAIN
            and not peel(operand.body)[0]
            and not any(axis.free for axis in operand.axes)
            and not inner.unless_empty(operand.axes)
        ):
            operand = apart(operand, inner.ranges)
            axes, inner = [*axes, *operand.axes], inner.enter(operand.axes)
            pending += factors(operand.body)[::-1]
        else:
            flat.append(operand)
    return flat, axes, inner


def _grouped(operands: list[Expr]) -> list[Expr]:
    """Operands with the same indices, as one."""
    if is_delicate(operands):
        return [product(operands)]
    groups: dict[frozenset[str], list[Expr]] = {}
    for operand in operands:
        groups.setdefault(operand.free, []).append(operand)
    return list(map(product, groups.values()))
