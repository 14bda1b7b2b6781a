"""Chooses the results to write past the caches.

An ordinary store first reads its cache line from memory. Where a call moves more than the caches
hold, that read is a third of the traffic, and the line is gone again before anything uses it.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.program import Program
from autograd_compiler.schedule.estimates import Estimates
from autograd_compiler.schedule.plan import Step, Storage, nests, storage
from autograd_compiler.schedule.site import Tuning
from autograd_compiler.target import CACHE_LINE

MOST_PARTIAL_LINES = 4  # that a tile may leave waiting for their other halves


def streamed_results(steps: Sequence[Step], program: Program, tuning: Tuning) -> frozenset[Storage]:
    def size(tensor: Tensor) -> int:
        return prod(map(Estimates(tuning.sizes, {}), tensor.shape)) * tuning.element_bytes

    cache, moved = tuning.target.l3_bytes * tuning.noise(), program.inputs + program.outputs
    if not tuning.target.features or sum(map(size, moved)) < 0.75 * cache:
        return frozenset()
    chosen = {storage(t) for t in program.outputs if not t.version and size(t) > cache / 16}
    for nest in nests(steps):
        tile = nest.tile
        rows = prod(tile.count(axis.name) for axis in nest.axes if axis.name != tile.vector)
        partial = tile.lanes * tuning.element_bytes < CACHE_LINE and rows > MOST_PARTIAL_LINES
        chosen -= {storage(read.tensor) for read in nest.reads}
        chosen -= {storage(s.target.tensor) for s in nest.stores if s.reduction or partial}
    return frozenset(chosen)
