"""Reductions, a block of terms at a time, so that memory does not grow with the work."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from autograd_compiler.harness.reference.grid import NEAR_KINK, Grid, blocks
from autograd_compiler.harness.reference.rounding import Array, Shape, may_change_sign
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Reduce
from autograd_compiler.ir.index import Lookup
from autograd_compiler.ir.node import walk

BLOCK_POINTS = 1 << 17
FACTOR_POINTS = 1 << 21  # larger, since factors feed matrix products
_MOST_FACTORS = 8


@dataclass
class Block:
    """Some of a reduction's terms. Each is the product of `factors`, and counts where `valid`."""

    grid: Grid
    shape: Shape  # of the reduction's own axes
    factors: list[Expr]
    valid: Array

    def terms(self, identity: float) -> Array:
        """The terms, of a block that has one factor."""
        terms = np.where(self.valid, self.grid.real(self.factors[0]), identity)
        return np.broadcast_to(terms, np.broadcast_shapes(terms.shape, self.shape))

    def operands(self) -> list[Array]:
        """What to multiply and sum."""
        return list(map(self.grid.real, self.factors)) if self.valid.all() else [self.terms(0.0)]


def blocks_of(grid: Grid, node: Reduce) -> Iterator[Block]:
    node = _outermost(node)
    starts = {axis.name: grid.value(axis.start) for axis in node.axes}
    extents = {axis.name: grid.value(axis.stop) - starts[axis.name] for axis in node.axes}
    steps = {name: range(max(0, int(extent.max()))) for name, extent in extents.items()}

    def cut(steps: Mapping[str, range], factors: list[Expr], budget: int) -> Iterator[Block]:
        arrays = [(_outer_points(grid, node, factors[0]), frozenset(steps))]
        if len(factors) > 1:
            arrays = [(_outer_points(grid, node, f) * _arrays_in(f), f.free) for f in factors]
        for part in blocks(steps, arrays, budget):
            inner, valid = grid.inside(part), grid.filled(True)
            shape = np.broadcast_shapes(*(inner.indices[name].shape for name in part))
            for name in part:
                if extents[name].size > 1:
                    valid = valid & (inner.indices[name] < extents[name])
                inner.indices[name] = inner.indices[name] + starts[name]
            # Factors apart, an infinity in one would meet the zeros of terms that it is not in.
            if len(factors) == 1 or all(np.isfinite(inner.real(f)).all() for f in factors):
                yield Block(inner, shape, factors, valid)
            else:
                yield from cut(part, [node.body], BLOCK_POINTS)

    rectangular = all(extent.size == 1 for extent in extents.values())
    factors = _factors(node.body) if node.op == "sum" and rectangular else [node.body]
    return cut(steps, factors, BLOCK_POINTS if len(factors) == 1 else FACTOR_POINTS)


def outer_budget(body: Expr) -> int:
    """How many elements of a definition to take at once, leaving room for its reductions' terms."""
    inner = (node for node in walk(body) if isinstance(node, Reduce))
    term_by_term = any(node.op != "sum" or len(_factors(node.body)) == 1 for node in inner)
    return max(1, BLOCK_POINTS // 128) if term_by_term else BLOCK_POINTS


def fold(grid: Grid, node: Reduce) -> Array:
    """The reduction's value. What its gradient needs besides is left in `grid.saved`."""
    parts = _with_notes(grid, node)
    if node.op == "sum":
        return _sum(grid, parts)
    if node.op == "prod":
        return _product(grid, node, parts)
    if node.op == "logsumexp":
        return _logsumexp(grid, parts)
    return _extreme(grid, node, parts)


def _sum(grid: Grid, parts: Iterator[Block]) -> Array:
    total = grid.filled(0.0)
    for block in parts:
        kept = tuple(0 if extent == 1 else 1 for extent in block.shape)
        total = total + grid.machine.rounding.contract(block.operands(), block.shape, kept)
    return total


def _product(grid: Grid, node: Reduce, parts: Iterator[Block]) -> Array:
    nonzero, zeros, along = grid.filled(1.0), grid.filled(0), grid.depth + 1
    for block in parts:
        terms = grid.machine.rounding.blur(block.terms(1.0))
        nonzero = nonzero * np.where(terms[:1] == 0, 1.0, terms).prod(along, keepdims=True)
        zeros = zeros + (terms[:1] == 0).sum(along, keepdims=True)
    grid.saved[node] = [nonzero, zeros]
    return np.asarray(nonzero * (zeros == 0))


def _logsumexp(grid: Grid, parts: Iterator[Block]) -> Array:
    total = grid.filled(-inf)
    for block in parts:
        part = np.logaddexp.reduce(block.terms(-inf), axis=grid.depth + 1, keepdims=True)
        total = np.logaddexp(total, part)
    # The sum under the logarithm is at least 1, so its rounding is an absolute error here.
    return grid.machine.rounding.blur(total, np.abs(total[:1]) + 2)


def _extreme(grid: Grid, node: Reduce, parts: Iterator[Block]) -> Array:
    """The best so far stands in front of each block, so a tie goes to the first."""
    sign, along, axis = (1 if node.op.endswith("max") else -1), grid.depth + 1, node.axes[0]
    best, place = grid.filled(-inf), grid.value(axis.start)
    for block in parts:
        terms = sign * block.terms(-sign * inf)
        shape = np.broadcast_shapes(terms.shape, best.shape)
        front = np.broadcast_to(best, (*shape[:along], 1, *shape[along + 1 :]))
        terms = np.concatenate([front, np.broadcast_to(terms, shape)], along)
        winner = terms[:1].argmax(along, keepdims=True)
        best = np.take_along_axis(terms, winner, along)
        close = may_change_sign(terms - best).any(along, keepdims=True)
        grid.note(node, np.asarray(close), NEAR_KINK)
        first = block.grid.indices[axis.name].take([0], along)
        place = np.where(winner == 0, place, first + winner - 1)
    grid.saved[node] = [place]
    return place if node.op.startswith("arg") else sign * best


def _with_notes(grid: Grid, node: Reduce) -> Iterator[Block]:
    """The blocks, passing on to the reduction what was noted of its terms and its bounds."""
    for block in blocks_of(grid, node):
        yield block
        own = tuple(range(grid.depth + 1, len(grid.unit)))
        for factor in block.factors:
            if factor in block.grid.notes:
                notes = block.grid.notes[factor] * block.valid
                grid.note(node, grid.filled(True), np.bitwise_or.reduce(notes, own, keepdims=True))
    for bound in (part for axis in _outermost(node).axes for part in (axis.start, axis.stop)):
        if bound in grid.notes:
            grid.note(node, grid.filled(True), grid.notes[bound])


def _outermost(node: Reduce) -> Reduce:
    """The same reduction, over one axis unless it is a sum whose ranges ignore each other."""
    first, *others = node.axes
    names = {axis.name for axis in node.axes}
    # A range from data is looked up only where the ranges before it have a value.
    apart = all(names.isdisjoint(axis.free) for axis in others)
    apart = apart and not any(isinstance(part, Lookup) for part in walk(*others))
    if not others or node.op == "sum" and apart:
        return node
    return Reduce(node.op, (first,), Reduce(node.op, tuple(others), node.body))


def _factors(body: Expr) -> list[Expr]:
    factors = [body]
    while len(factors) < _MOST_FACTORS:
        whole = next((f for f in factors if isinstance(f, ex.Apply) and f.op == "*"), None)
        if whole is None:
            break
        factors.remove(whole)
        factors += whole.args
    return factors


def _arrays_in(factor: Expr) -> int:
    """How many arrays of reals a grid holds once it has evaluated the factor, roughly."""
    parts = (part for part in walk(factor) if isinstance(part, ex.Apply | Reduce))
    return 1 + sum(part.op not in ("&&", "select") for part in parts)


def _outer_points(grid: Grid, node: Reduce, factor: Expr) -> int:
    names = node.free & factor.free.union(*(axis.free for axis in node.axes))
    return prod(np.broadcast_shapes(*(grid.indices[name].shape for name in names)))
