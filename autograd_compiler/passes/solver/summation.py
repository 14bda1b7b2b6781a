"""A guarded sum, taken apart so that its indices can be changed, and put together again.

While it is apart, every index runs over a box. A range that uses another summed index becomes a
limit: `sum[i in 0:N, j in 0:i+1]` is the box `0:N, 0:N` with the limit `j <= i`. Limits go back
into ranges at the end, so once `j` is solved for, the sum is over `i in j:N`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, Tighten, bound, nonnegative, ranges_of
from autograd_compiler.ir.expr import NOUGHT, Axis, Constraint, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator, Substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.passes.guards import (
    Guards,
    essential,
    guarded,
    is_arithmetic,
    reads_in_range,
    safe_to_test,
    scatter_index,
)
from autograd_compiler.passes.terms import contains, divides

SMALL_WINDOW = 64  # a sum or a maximum over this few elements is cheaper to gather than to scatter


@dataclass(frozen=True)
class Summation:
    """`sum[axes](select(limits && guards, value, 0))`, standing where the indices `outer` do."""

    outer: Ranges
    axes: tuple[Axis, ...]
    guards: Guards
    value: Expr
    limits: Guards = ()

    @property
    def names(self) -> set[str]:
        return {axis.name for axis in self.axes}

    @property
    def ranges(self) -> Ranges:
        return {**self.outer, **ranges_of(self.axes)}

    @property
    def pinned(self) -> set[str]:
        """The indices that no box holds, as in `j in start[i]:start[i+1]`. They stay summed."""
        names = self.names
        return {n for a in self.axes if a.free & names for n in (a.name, *a.free & names)}

    def rewritten(self, mutator: Mutator) -> Summation:
        guards, limits = (tuple(map(mutator.expr, part)) for part in (self.guards, self.limits))
        axes = tuple(map(mutator.axis, self.axes))
        return Summation(self.outer, axes, guards, mutator.expr(self.value), limits)

    def eliminated(self, values: Mapping[str, Index], new: Iterable[Axis] = ()) -> Summation:
        """With `values` in place of some summed indices, and `new` ones to sum over."""
        axes = (*(axis for axis in self.axes if axis.name not in values), *new)
        return replace(self, axes=axes).rewritten(Substitute(values))

    def boxed(self) -> Summation:
        result = replace(self, axes=tuple(map(as_written, self.axes)))
        for position in range(len(self.axes)):
            axis, earlier = result.axes[position], ranges_of(result.axes[:position])
            if axis.free.isdisjoint(earlier) or not is_arithmetic(axis):
                continue
            index, limits = ix.var(axis.name), []
            if not axis.extent.free:  # a sliding window: count from its start
                shifted = result.rewritten(Substitute({axis.name: index + axis.start}))
                result, box = shifted, Axis(axis.name, ix.ZERO, axis.extent)
            else:
                start, stop = bound(axis.start, earlier, False), bound(axis.stop, earlier, True)
                if not start or not stop:
                    continue
                box, limits = Axis(axis.name, start, stop), ex.within(index, axis.start, axis.stop)
            axes = (*result.axes[:position], box, *result.axes[position + 1 :])
            result = replace(result, axes=axes, limits=(*result.limits, *limits))
        return result

    def expression(self) -> Expr:
        result = self._with_limits_as_ranges()
        if any(axis.extent.value is not None and axis.extent.value <= 0 for axis in result.axes):
            return NOUGHT
        for name in [axis.name for axis in result.axes]:
            axis = result.ranges[name]
            if axis.extent is ix.ONE and is_arithmetic(axis):
                result = result.eliminated({name: axis.start})
        not_empty = [ex.at_least(axis.extent, 1) for axis in result.axes if axis.free]
        guards = essential(result.guards, result.ranges, list(filter(is_arithmetic, not_empty)))
        value = Tighten(result.ranges).expr(result.value)
        if not result.axes or ex.FALSE in guards or value is NOUGHT:
            return guarded(guards, value)
        before = result._invariant(guards)
        inside = guarded([guard for guard in guards if guard not in before], value)
        return guarded(before, ex.Reduce("sum", result._never_negative_axes(), inside))

    def _never_negative_axes(self) -> tuple[Axis, ...]:
        """The inverse of `as_written`. A tensor's extent is already known not to be negative."""
        tensors = (node for node in walk(self.value) if isinstance(node, ex.Tensor))
        extents = {extent for tensor in tensors for extent in tensor.shape}
        around, axes = dict(self.outer), []
        for axis in self.axes:
            if axis.extent not in extents and not nonnegative(axis.extent, around):
                axis = axis.replace(stop=ix.maximum(axis.start, axis.stop))
            axes.append(axis)
            around[axis.name] = axis
        return tuple(axes)

    def _invariant(self, guards: list[Expr]) -> list[Expr]:
        """The guards to test before the sum and not in it: `i == j` skips nearly every sum, and a
        test on data would keep the sum from being a plain contraction."""
        if any(scatter_index(guard, self.names, self.outer) for guard in guards):
            return []
        invariant = [guard for guard in guards if guard.free.isdisjoint(self.names)]
        plain = safe_to_test(invariant, self.outer)
        on_data = [
            guard
            for guard in invariant
            if not is_arithmetic(guard)
            and not divides(guard)
            and not contains(guard, ix.Checked)
            and reads_in_range(guard, plain, self.outer)
        ]
        selective = any(
            isinstance(guard, Constraint) and guard.equality and not divides(guard)
            for guard in plain
        )
        return plain + on_data if on_data or selective else []

    def _with_limits_as_ranges(self) -> Summation:
        limits = essential((part for limit in self.limits for part in _sides(limit)), self.ranges)
        axes = list(self.axes)
        if not self.pinned:  # taps keep their constant ranges, so wide indices take the limits
            limited = {name for limit in limits for name in limit.free}
            axes.sort(key=lambda axis: axis.name in limited and not is_small([axis]))
        left = []
        for limit in limits:
            used = [n for n, axis in enumerate(axes) if axis.name in limit.free]
            if used and (narrowed := narrowed_by(axes[used[-1]], limit)):
                around = {**self.outer, **ranges_of(axes[: used[-1]])}
                axes[used[-1]] = Tighten(around).axis(narrowed)
            else:
                left.append(limit)
        return Summation(self.outer, tuple(axes), (*left, *self.guards), self.value)


def as_written(axis: Axis) -> Axis:
    """`a:b` for `a:max(a, b)`, which is how a program says that `b` may lie below `a`."""
    match axis.stop.atom:
        case ix.Extreme("max", left, right) if axis.start in (left, right):
            return Axis(axis.name, axis.start, right if left is axis.start else left)
    return axis


def _sides(limit: Expr) -> list[Expr]:
    """`j < min(a, b)` as `j < a` and `j < b`."""
    if not isinstance(limit, Constraint):
        return [limit]
    return [ex.at_least(ceiling, 0) for ceiling in ceilings(limit.index)]


def ceilings(index: Index) -> list[Index]:
    """Simpler expressions, of which `index` is the least: `i - max(a, b)` gives `i-a` and `i-b`."""
    for atom, n in index.terms:
        if isinstance(atom, ix.Extreme) and atom.free and (atom.op == "min") == (n > 0):
            rest = index - atom.alone * n
            return ceilings(rest + atom.left * n) + ceilings(rest + atom.right * n)
    return [index]


def narrowed_by(axis: Axis, limit: Expr) -> Axis | None:
    """The part of the axis where an inequality holds, if that is a range."""
    if not isinstance(limit, Constraint):
        return None
    n = limit.index.coefficient(axis.name)
    rest = limit.index - ix.var(axis.name) * n
    if axis.name in rest.free:
        return None
    if n > 0:
        return Axis(axis.name, ix.maximum(axis.start, (n - 1 - rest) // n), axis.stop)
    return Axis(axis.name, axis.start, ix.minimum(axis.stop, rest // -n + 1))


def count(axes: Iterable[Axis]) -> int | None:
    """How many values the indices take together, if that is a constant."""
    return ix.product(axis.extent for axis in axes).value


def is_small(axes: Iterable[Axis]) -> bool:
    elements = count(axes)
    return elements is not None and elements <= SMALL_WINDOW
