"""The order of a new tensor's axes: that of its largest operands, so both are read in runs."""

from __future__ import annotations

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Read
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.scope import Scope
from autograd_compiler.passes.terms import contains, reads_in

Rank = tuple[float, float]  # the place in a read, counted from its end, then a tie-break


def layout(node: Expr, scope: Scope, model: Model) -> list[str]:
    """The node's indices. Those that only ever lead a read count rows, and go first."""
    names = [name for name in scope.ranges if name in node.free]
    shortest_first = sorted(names, key=model.lengths(scope).__getitem__)
    reads = sorted(reads_in(node), key=lambda read: model.elements(read.tensor))
    ranks: dict[str, Rank] = {}
    taps: dict[str, Rank] = {}
    inner: set[str] = set()
    for read in reads:
        rank = len(read.subscripts)
        places = {
            place: [name for name in shortest_first if name in subscript.free]
            for place, subscript in enumerate(read.subscripts, -rank)
            if not contains(subscript, ix.Lookup)  # there, no order is contiguous
        }
        for place, own in places.items():
            ranks |= dict.fromkeys(own, (place, -model.elements(read.tensor)))
            inner.update(own if place > -rank or rank == 1 else ())
        taps |= _ranks_of_taps({place: own for place, own in places.items() if len(own) > 1})
    if reads and (place := _place_of_channels(reads[-1], node)):
        ranks |= {name: (place, ranks[name][0]) for name in inner - reads[-1].free}
    rest = sorted((name for name in names if name in inner), key=(ranks | taps).__getitem__)
    return [name for name in names if name not in inner] + rest


def _ranks_of_taps(windows: dict[int, list[str]]) -> dict[str, Rank]:
    """`X[p+r, q+s]` gives r, s, p, q, which keeps rows whole. `X[p+r, q+s, c]` gives p, q, r, s."""
    if not windows:
        return {}
    together = min(windows) - 0.5 if -1 in windows else max(windows) + 0.5
    return {name: (together, place) for place, own in windows.items() for name in own[:-1]}


def _place_of_channels(read: Read, node: Expr) -> int:
    """Where a summed index has an image after it, or 0.

    New indices take its place: `sum[k](Y[n,k,p,q] * F[k,c])` is laid out as n, c, p, q.
    """
    places = enumerate(read.subscripts[1:], 1 - len(read.subscripts))
    summed = (place for place, at in places if at.free and at.free.isdisjoint(node.free))
    last = max(summed, default=0)
    return last if last < -2 else 0
