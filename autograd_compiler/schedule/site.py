"""A schedule under construction: the place where steps are being added, and the loops around it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from autograd_compiler.ir.bounds import Tighten, bound, ranges_of
from autograd_compiler.ir.expr import Axis, Tensor
from autograd_compiler.ir.index import Index, maximum
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import fresh_name
from autograd_compiler.schedule.plan import Loop, Step, Storage, storage, written
from autograd_compiler.target import ELEMENT_BYTES, Target


@dataclass
class Tuning:
    """What holds for a whole schedule."""

    target: Target
    dtype: str
    sizes: dict[str, int]  # a typical value for each run-time size
    vast: frozenset[Storage]  # the temporaries that dwarf every argument
    random: Random | None
    techniques: set[str] = field(default_factory=set)
    names: dict[str, int] = field(default_factory=dict)

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.element_bytes

    def noise(self) -> float:
        """A factor on any estimate: 1, unless a test wants some other legal schedule."""
        return self.random.lognormvariate(0, 1.5) if self.random else 1.0


class Site:
    def __init__(
        self, tuning: Tuning, parent: Site | None = None, axes: Iterable[Axis] = ()
    ) -> None:
        self.tuning, self.parent, self.axes = tuning, parent, tuple(axes)
        self.ranges: dict[str, Axis] = (parent.ranges if parent else {}) | ranges_of(self.axes)
        self.threaded: bool = parent is not None and parent.threaded  # inside a parallel loop
        self.scanned: set[Storage] = parent.scanned if parent else set()  # by a scan around here
        self.steps: list[Step] = []
        self.tensors: dict[Storage, Tensor] = {}
        self.written: set[Storage] = set()  # the outer tensors that change inside this loop
        self.staged: dict[Hashable, Tensor] = {}

    def temporary(self, source: Tensor, role: str, shape: Iterable[Index]) -> Tensor:
        name = source.name.partition("'")[0] + f"'{role}"
        self.tuning.names[name] = count = self.tuning.names.get(name, 0) + 1
        tensor = Tensor(name if count == 1 else f"{name}{count}", tuple(shape))
        self.tensors[storage(tensor)] = tensor
        return tensor

    def room(self, extent: Index, inner: Iterable[Axis] = ()) -> Index:
        """Enough for an extent in any iteration. A temporary's shape depends on sizes alone."""
        most = bound(extent, self.ranges | ranges_of(inner), upper=True)
        assert most, extent
        return Tighten({}).index(maximum(most, 0))

    def counter(self, index: str, role: str, taken: Iterable[str] = ()) -> str:
        """A name for a loop's counter that hides none around it."""
        return fresh_name(f"{index}'{role}", {*self.ranges, *taken})

    def parallel(self, cycles_each: float) -> int:
        """The fewest iterations of this length that repay waking the threads, if any may."""
        return 0 if self.threaded else max(2, int(self.tuning.target.thread_cycles / cycles_each))

    def changes(self, *roots: Node) -> bool:
        """Whether any tensor in the roots may differ from one iteration here to the next."""
        return any(key in self.written or key in self.tensors for key in _storages(roots))

    def is_unfinished(self, root: Node | None) -> bool:
        """Whether the root has a tensor that a scan around here is still writing."""
        return root is not None and not self.scanned.isdisjoint(_storages([root]))

    def updates(self, *roots: Node) -> int:
        """How many steps here have so far written a tensor in the roots.

        A scan's step may read `H` both before and after it writes `H[t]`. A copy that was made
        before then serves only until this count moves.
        """
        keys = _storages(roots) & self.written
        return sum(not keys.isdisjoint(written(step)) for step in self.steps) if keys else 0

    @contextmanager
    def loop(
        self, axes: Iterable[Axis], changed: set[Storage], parallel: int = 0
    ) -> Iterator[Site]:
        """Gives the body of a new loop, and adds the loop here once that is complete."""
        body = Site(self.tuning, self, axes)
        if not body.axes:
            yield self
            return
        body.written = changed
        body.threaded |= bool(parallel)
        yield body
        if parallel:
            self.tuning.techniques.add("threads")
        self.steps.append(Loop(body.axes, tuple(body.steps), parallel, (*body.tensors.values(),)))


def _storages(roots: Iterable[Node]) -> set[Storage]:
    return {storage(node) for node in walk(*roots) if isinstance(node, Tensor)}
