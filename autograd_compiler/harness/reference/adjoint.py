"""Reverse mode on arrays: each read adds its share of the gradient to the elements it took.

Nothing is solved and no program is made, which is what sets this apart from the compiler.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from autograd_compiler.harness.reference.grid import Grid
from autograd_compiler.harness.reference.reductions import Block, blocks_of
from autograd_compiler.harness.reference.rounding import Accumulator, Array
from autograd_compiler.harness.reference.scalars import SCALARS
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.node import Node


def pull_back(
    grid: Grid, roots: Iterable[tuple[Expr, Array]], gradients: Mapping[Tensor, Accumulator]
) -> None:
    """Adds to `gradients` what flows from the roots, which have been evaluated on the grid."""
    rounding, adjoints = grid.machine.rounding, dict[Node, Array]()

    def give(node: Expr, share: Array) -> None:
        shape = (1, *grid.values[node].shape[1:])
        share = rounding.contract([share], (1, *share.shape[1:]), shape)
        adjoints[node] = adjoints[node] + share if node in adjoints else share

    for root, share in roots:
        give(root, share)
    for node, value in reversed(list(grid.values.items())):
        if node not in adjoints or value.dtype.kind != "f":
            continue
        adjoint = adjoints.pop(node)
        adjoint = np.broadcast_to(adjoint, (len(adjoint), *value.shape[1:]))
        if isinstance(node, ex.Read) and node.tensor in gradients and node in grid.offsets:
            gradients[node.tensor].add(grid.offsets[node], adjoint)
        elif isinstance(node, ex.Apply):
            args = list(map(grid.real, node.args))
            for arg, slope in zip(node.args, SCALARS[node.op].slopes, strict=False):
                if slope and not isinstance(arg, ex.Const | ex.IndexValue):
                    give(arg, rounding.blur(_times(adjoint, grid.filled(1) * slope(value, *args))))
        elif isinstance(node, ex.Reduce):
            for block in blocks_of(grid, node):
                pull_back(block.grid, _shares(grid, node, block, adjoint), gradients)


def _shares(grid: Grid, node: ex.Reduce, block: Block, adjoint: Array) -> list[tuple[Expr, Array]]:
    """What each factor of the block's terms gets."""
    rounding = grid.machine.rounding
    values = list(map(block.grid.real, block.factors))
    shape = np.broadcast_shapes((1, *adjoint.shape[1:]), block.shape)
    if node.op != "sum":
        adjoint = rounding.blur(_times(adjoint, _slopes(grid, node, block, values[0])))
    if not block.valid.all():
        adjoint = np.where(block.valid, adjoint, 0.0)
    return [
        (factor, rounding.contract([adjoint, *values[:n], *values[n + 1 :]], shape, value.shape))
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
