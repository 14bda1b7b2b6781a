"""A nest in plain numbers: what it computes and touches, and how often. Every choice reads this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, prod

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import axes_behind
from autograd_compiler.ir.expr import TRUE, Apply, Const, Constraint, Expr, IndexValue, Read, Reduce
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.node import Node
from autograd_compiler.ir.ops import OPS
from autograd_compiler.schedule.estimates import Estimates
from autograd_compiler.schedule.facts import LAZY_OPS, SEARCHES, is_regular, outer_reductions
from autograd_compiler.schedule.padding import Padded, as_padded
from autograd_compiler.schedule.plan import Nest
from autograd_compiler.schedule.site import Site

Region = tuple[str, ...]  # the indices whose loops are around something, outermost first
Guards = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Dimension:
    slopes: dict[str, float]  # how far the subscript moves for a step of each index
    reaches: dict[str, int]  # the furthest that it moves, for an index that wraps around
    extent: int
    stride: int  # in elements

    def width(self, counts: Mapping[str, int]) -> float:
        """How many subscripts there are over a box of points."""
        span, points = 1.0, 1
        for name, slope in self.slopes.items():
            if (count := counts.get(name, 1)) > 1:
                span += min(slope * (count - 1), self.reaches.get(name, inf))
                points *= count
        return min(span, points, self.extent)


@dataclass(frozen=True, eq=False)
class Access:
    read: Read  # or, for a store, the target
    region: Region
    dimensions: tuple[Dimension, ...]
    padded: Padded | None = None
    guards: Guards = ()  # the conditions that it is under, besides its padding
    _elements: dict[tuple[int, ...], float] = field(default_factory=dict)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for dimension in self.dimensions for name in dimension.slopes)

    def elements(self, counts: Mapping[str, int]) -> float:
        key = tuple([counts.get(name, 1) for name in self.names])
        if key not in self._elements:
            self._elements[key] = prod(dimension.width(counts) for dimension in self.dimensions)
        return self._elements[key]

    def run(self, counts: Mapping[str, int]) -> float:
        """The length, in elements, of the contiguous pieces that a box of points touches."""
        run = 1.0
        for dimension in reversed(self.dimensions):
            run *= (width := dimension.width(counts))
            if width * max(dimension.slopes.values(), default=1) < dimension.extent:
                break
        return run

    def stride(self, name: str) -> float:
        return sum(d.slopes.get(name, 0) * d.stride for d in self.dimensions)


@dataclass(frozen=True)
class Work:
    node: Node
    names: frozenset[str]
    region: Region
    cost: float  # in vector instructions


class Profile:
    def __init__(self, nest: Nest, site: Site) -> None:
        self.nest, self.site = nest, site
        self.ranges = {**site.ranges, **nest.ranges}
        self.estimate = Estimates(site.tuning.sizes, self.ranges)
        self.extents = {name: max(1, self.estimate(a.extent)) for name, a in nest.ranges.items()}
        self.own: Region = tuple(axis.name for axis in nest.axes)
        self.colliding = colliding(nest)
        self.loads: list[Access] = []
        self.work: list[Work] = []
        self.reductions: list[tuple[Reduce, Region]] = []
        self._seen: set[tuple[Node, Region]] = set()
        self._visit(nest.guard, self.own)
        for store in nest.stores:
            for part in (store.value, *store.target.subscripts):
                self._visit(part, self.own)
        self.stores = [self._access(store.target, self.own) for store in nest.stores]

    @cached_property
    def main(self) -> list[Reduce]:
        """The largest outer reductions. They share their axes, and the tile is made for them."""
        outer = list(outer_reductions(*(store.value for store in self.nest.stores), lazy_too=True))
        largest = max(outer, key=lambda node: self.points(a.name for a in node.axes), default=None)
        return [node for node in outer if largest and node.axes == largest.axes]

    @cached_property
    def is_separable(self) -> bool:
        """Whether the main reductions can be computed apart, into tensors of their own."""
        certain = set(outer_reductions(*(store.value for store in self.nest.stores)))
        plain = all(node in certain and node.op not in SEARCHES for node in self.main)
        return bool(self.main) and plain and self.nest.guard is TRUE and not self.colliding

    def can_stage_result(self, vector: str | None) -> bool:
        if not self.colliding:
            return self.is_separable
        return vector not in self.colliding and len(self.stores) == 1

    @cached_property
    def summed(self) -> Region:
        return tuple(axis.name for axis in self.main[0].axes) if self.main else ()

    @cached_property
    def bounding(self) -> frozenset[str]:
        """The indices on which another's range depends."""
        return frozenset().union(*(axis.free for axis in self.nest.ranges.values()))

    @cached_property
    def cycles(self) -> float:
        """A rough time for the whole nest, for choices that come before its tile."""
        work = sum(item.cost * self.points(item.region) for item in self.work)
        moved = sum(access.elements(self.extents) for access in self.loads + self.stores)
        return (work / 2 + 2 * moved) / self.site.tuning.lanes

    def idle_loops(self, access: Access) -> Iterator[tuple[Site, int]]:
        """The loops that bring the same box again: the site outside each, and its trips."""
        limits = [access.padded.guard] if access.padded else []
        parts: list[Node] = [*filter(is_regular, access.read.subscripts), *limits]
        site, used = self.site, frozenset[str]().union(*(part.free for part in parts))
        for axis in reversed(self.ranges.values()):
            used |= axis.start.free if axis.name in used else set()
        axes = axes_behind(access.read.free & self.nest.ranges.keys(), self.nest.ranges)
        while site.parent and not site.changes(access.read.tensor, *axes):
            if idle := [axis for axis in site.axes if axis.name not in used]:
                yield site.parent, prod(max(1, self.estimate(axis.extent)) for axis in idle)
            site = site.parent

    def uses(self, access: Access) -> float:
        """How many points use each element."""
        return self.points(access.region) / access.elements(self.extents)

    def points(self, names: Iterable[str]) -> int:
        return prod(self.extents[name] for name in names)

    def _slopes(self, index: Index) -> dict[str, float]:
        return {n: self.estimate.slope(index, n) for n in sorted(index.free & self.extents.keys())}

    def _access(
        self, read: Read, region: Region, padded: Padded | None = None, guards: Guards = ()
    ) -> Access:
        extents = [max(1, self.estimate(extent)) for extent in read.tensor.shape]
        dimensions = tuple(
            Dimension(
                self._slopes(subscript), _reaches(subscript), extents[n], prod(extents[n + 1 :])
            )
            for n, subscript in enumerate(read.subscripts)
        )
        return Access(read, region, dimensions, padded, guards)

    def _visit(self, node: Node, region: Region, guards: Guards = (), added: bool = False) -> None:
        """`added` says that the node is a term of a sum, so that a product costs nothing."""
        if (node, region) in self._seen or isinstance(node, Const):
            return
        self._seen.add((node, region))
        names, children = node.free.intersection(self.extents), node.children
        match node:
            case Reduce(op, axes, body):
                region += tuple(axis.name for axis in axes)
                self.reductions.append((node, region))
                cost = 4 if op in SEARCHES else 1 if op in ("sum", "prod") else 2
                self.work.append(Work(node, names | {axis.name for axis in axes}, region, cost))
                return self._visit(body, region, guards, op == "sum")
            case Apply() if padded := as_padded(node, self.nest.ranges):
                return self.loads.append(self._access(padded.read, region, padded, guards))
            case Apply(op, args):
                self.work.append(
                    Work(node, names, region, 0 if added and op == "*" else OPS[op].cost)
                )
                self._visit(args[0], region, guards, op in ("+", "-"))
                guards += args[:1] if op in LAZY_OPS else ()
                children, added = args[1:], op in ("+", "-")
            case Read(_, subscripts):
                self.loads.append(self._access(node, region, None, guards))
                children, added = subscripts, False
            case Constraint() | IndexValue() | ix.Lookup():
                self.work.append(Work(node, names, region, 3))
        for child in children:
            self._visit(child, region, guards, added and isinstance(node, Apply))


def _reaches(index: Index) -> dict[str, int]:
    return {
        name: abs(n) * (atom.divisor.offset - 1)
        for atom, n in index.terms
        if isinstance(atom, ix.Remainder) and atom.divisor.value
        for name in atom.free - (index - atom.alone * n).free
    }


def colliding(nest: Nest) -> Region:
    """The nest's own indices along which two points may have one target, as in a scatter."""
    own = [axis.name for axis in nest.axes]
    targets = [store.target.subscripts for store in nest.stores if store.reduction]
    return tuple(n for n in own if not all(any(separates(s, n, own) for s in t) for t in targets))


def separates(subscript: Index, name: str, own: Iterable[str]) -> bool:
    """Whether the subscript differs for each value of the index, whatever the others are."""
    step = subscript.coefficient(name)
    return step != 0 and (subscript - ix.var(name) * step).free.isdisjoint(own)
