"""Chooses the results to write past the caches.

An ordinary store first reads its cache line from memory. Where a call moves more than the caches
hold, that read is a third of the traffic, and the line is gone again before anything uses it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import ZERO, var
from autograd_compiler.ir.program import Program
from autograd_compiler.schedule.estimates import Estimates
from autograd_compiler.schedule.facts import flat_offset
from autograd_compiler.schedule.plan import Nest, Step, Storage, nests, storage
from autograd_compiler.schedule.site import Tuning
from autograd_compiler.target import CACHE_LINE

MOST_PARTIAL_LINES = 4  # that a tile may leave waiting for their other halves
MOST_TERMS = 16  # a longer sum hides its stores anyway
SHORTEST_ROW = 16  # in vectors: what repays a short one at each end


def streamed_results(steps: Sequence[Step], program: Program, tuning: Tuning) -> frozenset[Storage]:
    typical = Estimates(tuning.sizes, {})

    def size(tensor: Tensor) -> int:
        return prod(map(typical, tensor.shape)) * tuning.element_bytes

    cache, moved = tuning.target.l3_bytes * tuning.noise(), program.inputs + program.outputs
    if not tuning.target.features or sum(map(size, moved)) < 0.75 * cache:
        return frozenset()
    chosen = {storage(t) for t in program.outputs if not t.version and size(t) > cache / 16}
    for nest in nests(steps):
        tile = nest.tile
        rows = prod(tile.count(axis.name) for axis in nest.axes if axis.name != tile.vector)
        partial = tile.lanes * tuning.element_bytes < CACHE_LINE and rows > MOST_PARTIAL_LINES
        chosen -= {storage(read.tensor) for read in nest.reads}
        summed = [axis for axis in nest.ranges.values() if axis not in nest.axes]
        long = any(a.free for a in summed) or prod(typical(a.extent) for a in summed) >= MOST_TERMS
        chosen -= {storage(s.target.tensor) for s in nest.stores if s.reduction or partial or long}
    return frozenset(chosen)


def align_stores(nest: Nest, streamed: frozenset[Storage]) -> Nest:
    """Only aligned vectors can stream, so a row that starts elsewhere gets a short first one."""
    tile, targets = nest.tile, [t for t in nest.writes if storage(t.tensor) in streamed]
    if not targets or not nest.axes or tile.vector != nest.axes[-1].name or tile.lanes == 1:
        return nest
    row = nest.axes[-1]
    lead = (var(row.name) - row.start - flat_offset(targets[0])) % tile.lanes
    summed = {name: axis for name, axis in nest.ranges.items() if axis not in nest.axes}
    short = (row.extent.value or inf) < SHORTEST_ROW * tile.lanes
    moving = (flat_offset(access) for access in nest.reads + nest.writes if row.name in access.free)
    plain = all(row.name not in (offset - var(row.name)).free for offset in moving)
    if lead is ZERO or short or not plain:
        return nest
    counts = {name: n for name, n in tile.counts.items() if name == row.name or name in summed}
    return replace(nest, tile=replace(tile, counts=counts, lead=lead))
