"""The cheapest order for a sum of products: which operands to multiply, and sum, first.

One planner sees all of a program's sums, so a partial product that they share is paid for once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import prod

from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.passes.cost import MEMORY_PRICE, Model
from autograd_compiler.passes.guards import Guards, guarded
from autograd_compiler.passes.optimiser.canonical import Key, canonical
from autograd_compiler.passes.scope import Scope
from autograd_compiler.passes.terms import is_delicate, product, reads_in, summed

WORTHWHILE = 0.75  # a new order must cost no more than this share of the old
BLOCKED_REUSE = 32  # steps for each element of a partial product that is made a block at a time
MOST_SEARCHED = 4  # with more operands than this, opt_einsum picks the next pair
MOST_EXACT = 8  # and with more than this, it does so greedily


@dataclass(frozen=True)
class Plan:
    price: float
    value: Expr
    stages: tuple[tuple[Key, float], ...] = ()  # each partial product, and its full price


class Planner:
    def __init__(self, model: Model, sharers: Counter[Key]) -> None:
        self.model = model
        self.sharers = sharers  # how many sums are expected to split each partial product's price
        self.wanted: Counter[Key] = Counter()  # how many could use it
        self.spent = 0.0
        self._paid: set[Key] = set()
        self._offered: set[Key] = set()

    def plan(
        self, operands: list[Expr], axes: list[Axis], inner: Scope, guards: Guards = ()
    ) -> Plan | None:
        """The best order, unless that is the flat sum."""
        self._offered = set()
        plan = self._best(_grouped(operands), axes, inner, guards)
        self.wanted.update(self._offered)
        if plan.stages:
            return plan
        self.spent += plan.price
        return None

    def commit(self, plan: Plan) -> None:
        self.spent += plan.price - sum(self._share(key, price) for key, price in plan.stages)
        self.spent += sum(price for key, price in plan.stages if key not in self._paid)
        self._paid.update(key for key, _ in plan.stages)

    def _share(self, key: Key, price: float) -> float:
        return 0 if key in self._paid else price / max(1, self.sharers[key])

    def _best(self, operands: list[Expr], axes: list[Axis], scope: Scope, guards: Guards) -> Plan:
        names = {axis.name for axis in axes}
        inside = [operand for operand in operands if operand.free & names]
        if inside and len(inside) < len(operands):
            plan = self._best(inside, axes, scope, guards)
            outside = (operand for operand in operands if operand not in inside)
            return Plan(plan.price, product([plan.value, *outside]), plan.stages)
        plain = Plan(self._steps(operands, scope), _stage(operands, axes, guards))
        best = None
        for group, closed in self._first_stages(operands, axes, scope):
            chosen = [operands[n] for n in group]
            others = [operand for n, operand in enumerate(operands) if n not in group]
            stage = _stage(chosen, closed, guards)
            overlap = _overlap(stage, self.model.lengths(scope))
            elements = self.model.box(stage.free, scope) / overlap
            moving = self.model.price(elements)
            if elements * BLOCKED_REUSE <= plain.price:
                moving = min(moving, MEMORY_PRICE)
            price = self._steps(chosen, scope) / overlap + 2 * elements * moving
            key = canonical(stage, scope)[0]
            self._offered.add(key)
            others.insert(group[0], stage)
            rest = self._best(others, [axis for axis in axes if axis not in closed], scope, guards)
            plan = Plan(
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


def _stage(operands: list[Expr], axes: list[Axis], guards: Guards) -> Expr:
    """A sum over some of the axes, under the guards on those."""
    own = (guard for guard in guards if any(axis.name in guard.free for axis in axes))
    return summed(axes, guarded(own, product(operands)))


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


def _grouped(operands: list[Expr]) -> list[Expr]:
    """Operands with the same indices, as one."""
    if is_delicate(operands):
        return [product(operands)]
    groups: dict[frozenset[str], list[Expr]] = {}
    for operand in operands:
        groups.setdefault(operand.free, []).append(operand)
    return list(map(product, groups.values()))
