"""A schedule is plain data: loops around nests. It holds every decision, and lowering makes none.

    parallel i'block in 0:8                     a Loop, which owns the tensor A'staged
      A'staged[i,k] = A[128*i'block + i, k]     a Nest
      C[128*i'block + i, j] = sum[k](…)         a Nest, with a Tile of 6 by 64

Names that the scheduler makes contain a prime, which no user's name does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import TRUE, Axis, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.index import ZERO, Index, var
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import Node, walk

Storage = tuple[str, int]
Place = Callable[[tuple[Index, ...]], Read]


def storage(tensor: Tensor) -> Storage:
    """What names a tensor's memory. A nest may view that memory in another shape."""
    return tensor.name, tensor.version


@dataclass(frozen=True)
class Carry:
    """What a sum has rounded away."""

    place: Read
    when: Expr  # the same throughout a call; where it is false, the place need not exist


@dataclass(frozen=True)
class Store:
    target: Read
    value: Expr
    reduction: str | None = None  # folds the value into the target, instead of replacing it
    carry: Carry | None = None


@dataclass(frozen=True)
class Tile:
    """The points that are computed together, in registers.

    `counts` gives each index's share, whether it is the nest's own or a reduction's. The points of
    the index `vector` lie `lanes` to a register.
    """

    counts: Mapping[str, int] = field(default_factory=dict)
    vector: str | None = None
    lanes: int = 1
    lead: Index | None = None  # how many points of `vector` go first, so that the rest are aligned

    def count(self, name: str) -> int:
        return self.counts.get(name, 1)


@dataclass(frozen=True)
class Interior:
    """The same stores with fewer guards, for a tile in which none of the limits is negative."""

    limits: tuple[Index, ...]
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class Nest:
    """Makes its stores at every point of the axes where the guard holds.

    Throughout a nest, one index name means one range.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    guard: Expr = TRUE
    tile: Tile = Tile()
    comment: str = ""
    interior: Interior | None = None
    in_range: frozenset[Read] = frozenset()  # reads known to be so, if that is hard to see

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.guard, *(part for store in self.stores for part in (store.value, store.target))

    @cached_property
    def ranges(self) -> dict[str, Axis]:
        """Every axis of the nest: its own, then its reductions', each after any that it uses."""
        reductions = (node for node in walk(*self.expressions) if isinstance(node, Reduce))
        return ranges_of((*self.axes, *(axis for node in reductions for axis in node.axes)))

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        roots: list[Node] = [*self.axes, self.guard]
        roots += [part for s in self.stores for part in (s.value, *s.target.subscripts)]
        roots += [store.carry.when for store in self.stores if store.carry]
        return tuple(node for node in walk(*roots) if isinstance(node, Read))

    @property
    def writes(self) -> tuple[Read, ...]:
        carries = (store.carry.place for store in self.stores if store.carry)
        return *(store.target for store in self.stores), *carries


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs the steps at each point of the axes. Its tensors live for one iteration."""

    axes: tuple[Axis, ...]
    steps: tuple[Step, ...]
    parallel: int = 0  # the fewest iterations that are worth threads; 0 for a serial loop
    tensors: tuple[Tensor, ...] = ()

    @property
    def uneven(self) -> bool:
        """Whether the work changes steadily along the first axis, as it does in a triangle."""
        extents = (axis.extent for nest in nests(self.steps) for axis in nest.ranges.values())
        return any(extent.coefficient(self.axes[0].name) for extent in extents)

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(read for step in self.steps for read in step.reads)

    @cached_property
    def writes(self) -> tuple[Read, ...]:
        return tuple(target for step in self.steps for target in step.writes)


@dataclass(frozen=True)
class Branch:
    condition: Expr
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]

    @property
    def reads(self) -> tuple[Read, ...]:
        tested = (node for node in walk(self.condition) if isinstance(node, Read))
        return *tested, *(read for step in self.then + self.otherwise for read in step.reads)

    @property
    def writes(self) -> tuple[Read, ...]:
        return tuple(target for step in self.then + self.otherwise for target in step.writes)


Step = Nest | Loop | Branch


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    tensors: tuple[Tensor, ...]  # the temporaries that no loop owns
    techniques: frozenset[str] = frozenset()
    streamed: frozenset[Storage] = frozenset()  # the results to write past the caches


def every_element(tensor: Tensor) -> tuple[tuple[Axis, ...], Read]:
    """Axes over the whole of a tensor, and its element at them."""
    axes = tuple(Axis(f"x'{n}", ZERO, extent) for n, extent in enumerate(tensor.shape))
    return axes, tensor[(var(axis.name) for axis in axes)]


def fill(tensor: Tensor, value: Expr) -> Nest:
    axes, element = every_element(tensor)
    return Nest(axes, (Store(element, value),))


def written(*steps: Step) -> set[Storage]:
    return {storage(target.tensor) for step in steps for target in step.writes}


def touched(*steps: Step) -> set[Storage]:
    return written(*steps) | {storage(read.tensor) for step in steps for read in step.reads}


def nests(steps: Iterable[Step]) -> Iterator[Nest]:
    for step in steps:
        match step:
            case Nest():
                yield step
            case Loop():
                yield from nests(step.steps)
            case Branch():
                yield from nests(step.then + step.otherwise)


def rewrite_nest(nest: Nest, mutator: Mutator) -> Nest:
    stores = []
    for store in nest.stores:
        target = mutator.expr(store.target)
        assert isinstance(target, Read)
        stores.append(Store(target, mutator.expr(store.value), store.reduction))
    axes = tuple(map(mutator.axis, nest.axes))
    return replace(nest, axes=axes, stores=tuple(stores), guard=mutator.expr(nest.guard))


def map_nests(step: Step, change: Callable[[Nest], Nest]) -> Step:
    def each(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(map_nests(inner, change) for inner in steps)

    match step:
        case Loop():
            return replace(step, steps=each(step.steps))
        case Branch(condition, then, otherwise):
            return Branch(condition, each(then), each(otherwise))
    return change(step)


def rewrite(step: Step, mutator: Mutator) -> Step:
    return map_nests(step, partial(rewrite_nest, mutator=mutator))


class Relayout(Mutator):
    """Redirects each listed tensor's accesses, by a function from subscripts to the new place."""

    def __init__(self, places: Mapping[Tensor, Place]) -> None:
        super().__init__()
        self.places = places

    def rewrite_expr(self, node: Expr) -> Expr:
        node = super().rewrite_expr(node)
        if isinstance(node, Read) and node.tensor in self.places:
            return self.places[node.tensor](node.subscripts)
        return node
