"""Runs a nest piece by piece where its guards divide an axis, so that no piece tests them.

The gradient of a gated unit is `select(d < D, …) + select(d >= D, …)` over `d in 0:2*D`. It
becomes one nest for each half.
"""

from __future__ import annotations

from itertools import pairwise

from autograd_compiler.ir.bounds import nonnegative
from autograd_compiler.ir.expr import Axis, Constraint
from autograd_compiler.ir.index import Index, var
from autograd_compiler.ir.node import walk
from autograd_compiler.schedule.estimates import Estimates
from autograd_compiler.schedule.facts import is_regular
from autograd_compiler.schedule.plan import Nest
from autograd_compiler.schedule.reindex import reindex
from autograd_compiler.schedule.site import Site

MOST_PIECES = 6


def pieces(site: Site, nest: Nest) -> list[Nest]:
    """The nest's pieces along the first axis that has some. A narrow border is left to masks."""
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
