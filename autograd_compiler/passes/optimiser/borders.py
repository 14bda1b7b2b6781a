"""Gives a tensor a border, where a sliding window reads it through a clamp, a mirror or a wrap.

    Y[p] = X[min(max(p+r-1, 0), N-1)] * F[r]

becomes

    X_border[i] = X[min(max(i-1, 0), N-1)];  Y[p] = X_border[p+r] * F[r]

The work is then a plain convolution, and so is its gradient. Only the copy, which is done once for
each element and not once for each term, has the edges' cases.
"""

from __future__ import annotations

from dataclasses import dataclass

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Ranges, Tighten, bound, nonnegative, ranges_of
from autograd_compiler.ir.expr import Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program, Scan, fresh_name
from autograd_compiler.passes.build import Names, expand_definitions
from autograd_compiler.passes.guards import essential, guarded, is_arithmetic, unit_indices
from autograd_compiler.passes.scope import Rewriter, Scope
from autograd_compiler.passes.solver.summation import count
from autograd_compiler.passes.terms import contains

WIDEST_STRIDE = 4  # of an index in a window: a wider one may skip most of what is copied
LEAST_REUSE = 1.5  # how often the window must come to each place


def add_borders(program: Program, names: Names) -> Program:
    def rewrite(definition: Definition, scan: Scan | None) -> list[Definition]:
        if scan or not contains(definition.body, ix.Extreme, ix.Remainder):
            return [definition]
        borders = _Borders(names)
        definition = borders.definition(definition)
        return [*borders.copies, definition]

    return expand_definitions(program, rewrite)


@dataclass(frozen=True)
class _Side:
    """One axis of a copy: place `i` holds element `source`, and the window reads at `subscript`."""

    extent: Index
    source: Index
    subscript: Index


class _Borders(Rewriter):
    def __init__(self, names: Names) -> None:
        super().__init__()
        self.names = names
        self.copies: list[Definition] = []

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        if not isinstance(node, Read) or node.tensor.integer:
            return node
        if not all(at.free and is_arithmetic(at) for at in node.subscripts):
            return node  # it reads only a part of the tensor
        indices: tuple[str, ...] = ()
        for at in node.subscripts:
            first = next(name for name in scope.ranges if name in at.free)
            indices += (fresh_name(first, {*indices, *self.names.bare}),)
        places = list(map(ix.var, indices))
        found = [
            _bordered(at, place, scope) for at, place in zip(node.subscripts, places, strict=True)
        ]
        if not any(found):
            return node
        plain = map(_Side, node.tensor.shape, places, node.subscripts)
        sides = [side or whole for side, whole in zip(found, plain, strict=True)]
        shape = tuple(side.extent for side in sides)
        ranges = ranges_of(Axis(name, ix.ZERO, n) for name, n in zip(indices, shape, strict=True))
        body = _padded(node.tensor[(side.source for side in sides)], ranges)
        tensor = self.names.like(Tensor("", shape), f"{node.tensor.name}_border")
        self.copies.append(Definition(tensor, indices, body))
        return tensor[(side.subscript for side in sides)]


def _bordered(subscript: Index, place: Index, scope: Scope) -> _Side | None:
    """The axis to copy to, if the subscript bends a window and uses its indices in no other way."""
    if not contains(subscript, ix.Extreme, ix.Remainder):
        return None
    if not all(nonnegative(divisor, {}) for divisor in _divisors(subscript)):
        return None
    for part in walk(subscript):
        if not isinstance(part, Index) or len(part.free) < 2 or not _is_window(part):
            continue
        window = Index(tuple(term for term in part.terms if term[0].free), 0)
        window = window if window.terms[0][1] > 0 else -window
        low, high = (bound(window, scope.ranges, upper) for upper in (False, True))
        units = unit_indices(window)
        if not (low and high and units) or not _overlaps(window, high - low + 1, scope):
            continue
        name, marker = units[0], ix.var("#")
        value = ix.var(name) + (marker + low - window) * window.coefficient(name)
        source = substitute_index(subscript, {name: value})
        extent = Tighten({}).index(ix.maximum(high - low + 1, 0))
        if source.free == marker.free and is_arithmetic(low) and is_arithmetic(high):
            return _Side(extent, substitute_index(source, {"#": place}), window - low)
    return None


def _is_window(index: Index) -> bool:
    if contains(index, ix.Extreme, ix.Remainder, ix.Product):
        return False
    return all(abs(n) <= WIDEST_STRIDE for atom, n in index.terms if atom.free)


def _overlaps(window: Index, span: Index, scope: Scope) -> bool:
    """Whether the window comes to each place often enough. With open sizes, it is taken to."""
    steps = count(scope.ranges[name] for name in window.free)
    return steps is None or span.value is None or steps >= LEAST_REUSE * span.value


def _divisors(node: Node) -> list[Index]:
    return [part.divisor for part in walk(node) if isinstance(part, ix.Quotient | ix.Remainder)]


def _padded(read: Read, ranges: Ranges) -> Expr:
    """The read, or 0 at a place that no window comes to and that has no element to hold."""
    guards: list[Expr] = [ex.at_least(divisor, 1) for divisor in _divisors(read)]
    for subscript, extent in zip(read.subscripts, read.tensor.shape, strict=True):
        guards += ex.within(subscript, 0, extent)
    return guarded(essential(guards, ranges), read)
