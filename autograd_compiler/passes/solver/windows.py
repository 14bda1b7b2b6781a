"""Shortens a sum whose guards leave an index few values, though no equation gives it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Constraint, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import index_names
from autograd_compiler.ir.points import holds_at
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.passes.guards import is_arithmetic
from autograd_compiler.passes.solver.equation import UseEquation
from autograd_compiler.passes.solver.summation import Summation, is_small
from autograd_compiler.passes.terms import contains

WINDOW_GAIN = 4  # a sum changes its index only for one that is this much narrower


def shortened(given: Summation) -> Summation | None:
    return next(_windows(given), None) or _trimmed(given)


def _windows(given: Summation) -> Iterator[Summation]:
    """The sum with one index changed, where two guards leave that only a narrow window."""
    bounds = [g.index for g in given.guards if isinstance(g, Constraint) and not g.equality]
    movable = [axis for axis in given.axes if axis.name not in given.pinned]
    for low, high in combinations(filter(is_arithmetic, bounds), 2):
        if (width := (low + high + 1).value) is not None:
            changed = (_in_window(given, axis, low, high, width) for axis in movable)
            yield from filter(None, changed)


def _in_window(
    given: Summation, axis: Axis, low: Index, high: Index, width: int
) -> Summation | None:
    """Uses `low >= 0 && high >= 0`, which leave `low` just `width` values.

    `0 <= c - 8*u < 8` has room for one step of `u`, so `u` is `c//8`. And a sum over `p in 0:1000`
    under `0 <= h-p < 3` is one over the three values of `h-p`. That mends a guess at which index is
    the wider, made while their sizes were open.
    """
    index, stride = ix.var(axis.name), low.coefficient(axis.name)
    if not stride or axis.name in (low - index * stride).free:
        return None
    ranged = replace(given, guards=(*ex.within(index, axis.start, axis.stop), *given.guards))
    if 1 < abs(stride) >= width:
        falling = low if stride < 0 else high
        quotient, left = divmod(falling + index * abs(stride), abs(stride))
        used = ex.at_least(low, 0), ex.at_least(high, 0)
        guards = (ex.at_least(width - 1, left), *(g for g in ranged.guards if g not in used))
        shorter = replace(given, guards=guards).rewritten(UseEquation(falling - left, {axis.name}))
        return shorter.eliminated({axis.name: quotient})
    if abs(stride) == 1 and (axis.extent.value or 0) > WINDOW_GAIN * max(width, 1):
        taken = index_names(given.value, *given.guards, *given.ranges.values())
        window = Axis(fresh_name(axis.name, taken), ix.ZERO, ix.constant(width))
        value = index + (ix.var(window.name) - low) * stride
        return ranged.eliminated({axis.name: value}, [window])
    return None


def _trimmed(given: Summation) -> Summation | None:
    """`sum[t in 0:3](select(t != 0, …))` as `sum[t in 1:3](…)`, by trying each value of `t`."""
    for axis in given.axes:
        own = [g for g in given.guards if g.free == {axis.name} and _is_decidable(g)]
        if not own or axis.start.value is None or not is_small([axis]) or axis.name in given.pinned:
            continue
        values = range(axis.start.offset, axis.stop.offset)
        kept = [n for n in values if holds_at(ex.all_of(own), {ix.Var(axis.name): n})]
        if 0 < len(kept) == kept[-1] - kept[0] + 1:
            trimmed = Axis(axis.name, ix.constant(kept[0]), ix.constant(kept[-1] + 1))
            axes = tuple(trimmed if each is axis else each for each in given.axes)
            guards = tuple(guard for guard in given.guards if guard not in own)
            return replace(given, axes=axes, guards=guards)
    return None


def _is_decidable(guard: Expr) -> bool:
    while isinstance(guard, ex.Apply) and guard.op == "!":
        (guard,) = guard.args
    return is_arithmetic(guard) and not contains(guard, ix.Size)
