"""Reverse mode on arrays: each read adds its share of the gradient to the elements it took.

Nothing is solved and no program is made, which is what sets this apart from the compiler.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autograd_compiler.harness.reference.grid import Grid
from autograd_compiler.harness.reference.reductions import Block, blocks_of
from autograd_compiler.harness.reference.rounding import (
    Accumulator,
    Array,
    Rounding,
    Shape,
    mass_of,
)
from autograd_compiler.harness.reference.scalars import SCALARS
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.node import Node


@dataclass(frozen=True)
class Share:
    """Part of a gradient: a sum over the paths that lead to it within one definition.

    A kernel may add those paths up in any grouping. So even where they cancel, as they do for the
    two reads in `X[i] - X[2*(i//2)]`, its error follows `mass`, the total of their magnitudes.
    """

    value: Array
    mass: Array

    def __add__(self, other: Share) -> Share:
        return Share(self.value + other.value, self.mass + other.mass)

    def spread_over(self, shape: Shape) -> Share:
        parts = (self.value, self.mass)
        return Share(*(np.broadcast_to(part, (len(part), *shape[1:])) for part in parts))

    def only(self, valid: Array) -> Share:
        return Share(np.where(valid, self.value, 0.0), np.where(valid, self.mass, 0.0))

    def times(self, slope: Array, rounding: Rounding) -> Share:
        return Share(rounding.blur(_times(self.value, slope)), _times(self.mass, np.abs(slope[:1])))

    def contracted(
        self, others: Sequence[Array], grid: Shape, kept: Shape, rounding: Rounding
    ) -> Share:
        value = rounding.contract([self.value, *others], grid, kept)
        return Share(value, mass_of([self.mass, *others], grid, kept))


def pull_back(
    grid: Grid, roots: Iterable[tuple[Expr, Share]], gradients: Mapping[Tensor, Accumulator]
) -> None:
    """Adds to `gradients` what flows from the roots, which have been evaluated on the grid."""
    rounding, adjoints = grid.machine.rounding, dict[Node, Share]()

    def give(node: Expr, share: Share) -> None:
        whole, kept = ((1, *array.shape[1:]) for array in (share.value, grid.values[node]))
        share = share.contracted([], whole, kept, rounding)
        adjoints[node] = adjoints[node] + share if node in adjoints else share

    for root, share in roots:
        give(root, share)
    for node, value in reversed(list(grid.values.items())):
        if node not in adjoints or value.dtype.kind != "f":
            continue
        adjoint = adjoints.pop(node).spread_over(value.shape)
        if isinstance(node, ex.Read) and node.tensor in gradients and node in grid.offsets:
            gradients[node.tensor].add(grid.offsets[node], adjoint.value, adjoint.mass)
        elif isinstance(node, ex.Apply):
            args = list(map(grid.real, node.args))
            for arg, slope in zip(node.args, SCALARS[node.op].slopes, strict=False):
                if slope and not isinstance(arg, ex.Const | ex.IndexValue):
                    give(arg, adjoint.times(grid.filled(1) * slope(value, *args), rounding))
        elif isinstance(node, ex.Reduce):
            for block in blocks_of(grid, node):
                pull_back(block.grid, _shares(grid, node, block, adjoint), gradients)


def _shares(grid: Grid, node: ex.Reduce, block: Block, adjoint: Share) -> list[tuple[Expr, Share]]:
    """What each factor of the block's terms gets."""
    rounding = grid.machine.rounding
    values = list(map(block.grid.real, block.factors))
    shape = np.broadcast_shapes((1, *adjoint.value.shape[1:]), block.shape)
    if node.op != "sum":
        adjoint = adjoint.times(_slopes(grid, node, block, values[0]), rounding)
    if not block.valid.all():
        adjoint = adjoint.only(block.valid)
    return [
        (factor, adjoint.contracted([*values[:n], *values[n + 1 :]], shape, value.shape, rounding))
        for n, (factor, value) in enumerate(zip(block.factors, values, strict=True))
    ]


def _slopes(grid: Grid, node: ex.Reduce, block: Block, terms: Array) -> Array:
    if node.op == "logsumexp":
        return np.asarray(np.exp(grid.machine.rounding.blur(terms - grid.values[node])))
    if node.op == "prod":
        nonzero, zeros = grid.saved[node]
        is_zero = terms[:1] == 0
        return np.where(zeros == is_zero, nonzero / np.where(is_zero, 1.0, terms), 0.0)
    return np.asarray(block.grid.indices[node.axes[0].name] == grid.saved[node][0])


def _times(adjoint: Array, slope: Array) -> Array:
    """Their product, where zero beats NaN: a branch that was not taken adds nothing."""
    share = adjoint * slope
    if np.isfinite(share.sum()):
        return np.asarray(share)
    return np.where((adjoint[:1] == 0) | (slope[:1] == 0), 0.0, share)
