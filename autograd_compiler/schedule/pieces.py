"""Takes guards out of a nest's inner loop, by running apart the regions where they are decided.

The gradient of a gated unit is `select(d < D, …) + select(d >= D, …)` over `d in 0:2*D`. It becomes
one nest for each half. The guards of a stencil fail only on a thin border, so each tile asks once
whether it is clear of that.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from autograd_compiler.ir.bounds import nonnegative
from autograd_compiler.ir.expr import TRUE, Axis, Constraint
from autograd_compiler.ir.index import Index, is_linear, var
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.ir.node import walk
from autograd_compiler.schedule.estimates import Estimates
from autograd_compiler.schedule.facts import is_regular
from autograd_compiler.schedule.plan import Interior, Nest, rewrite_nest
from autograd_compiler.schedule.reindex import reindex
from autograd_compiler.schedule.site import Site

MOST_PIECES = 6
THIN = 4  # a border is at least this many times thinner than what it leaves
SHORTEST_ROW = 4  # in vectors: a shorter one is nearly all border


def pieces(site: Site, nest: Nest) -> list[Nest]:
    """The nest's pieces along the first axis that has some. A thin border is not a piece."""
    typical, narrowest = Estimates(site.tuning.sizes, {}), site.tuning.lanes / site.tuning.noise()
    tests = [node for node in walk(*nest.expressions) if isinstance(node, Constraint)]
    for axis in (axis for axis in nest.axes if not axis.free and is_regular(axis)):
        turns = dict.fromkeys(turn for test in tests if (turn := _turn(test, axis.name)))
        ends = [axis.start, *sorted(turns, key=typical), axis.stop]
        widths = [stop - start for start, stop in pairwise(ends)]
        if 1 < len(widths) <= MOST_PIECES and all(
            typical(width) >= narrowest and nonnegative(width, {}) for width in widths
        ):
            parts = (Axis(axis.name, start, stop) for start, stop in pairwise(ends))
            return [reindex(nest, {}, {axis.name: [part]}) for part in parts]
    return []


def _turn(test: Constraint, name: str) -> Index | None:
    """The value of the index at which the test changes its answer, if nothing else moves that."""
    sign = test.index.coefficient(name)
    rest = test.index - var(name) * sign
    if test.equality or abs(sign) != 1 or rest.free or not is_regular(rest):
        return None
    return -rest if sign > 0 else rest + 1


def with_interior(site: Site, nest: Nest) -> Nest:
    """Adds the stores for tiles that are away from the border, if the nest has one."""
    tile, own = nest.tile, {axis.name: axis for axis in nest.axes}
    if tile.vector not in own or nest.guard is not TRUE:
        return nest
    typical = Estimates(site.tuning.sizes, site.ranges | own)
    vectors = typical(own[tile.vector].extent) / tile.lanes * site.tuning.noise()

    def is_border(test: Constraint) -> bool:
        plain = not test.equality and is_linear(test.index) and test.free <= typical.ranges.keys()
        if not plain or tile.vector in test.free and vectors < SHORTEST_ROW:
            return False
        return 0 < -typical(test.index, upper=False) * THIN <= typical(test.index)

    tests = (node for node in walk(*nest.expressions) if isinstance(node, Constraint))
    borders = list(filter(is_border, tests))
    if not any(tile.vector in test.free for test in borders):
        return nest  # a test that is the same in every lane costs next to nothing
    inside = rewrite_nest(nest, Replace(dict.fromkeys(borders, TRUE)))
    if vectors * tile.lanes < 2 * THIN * tile.count(tile.vector):  # or most tiles touch the border
        tile = replace(tile, counts={**tile.counts, tile.vector: tile.lanes})
    interior = Interior(tuple(test.index for test in borders), inside.stores)
    return replace(nest, tile=tile, interior=interior)
