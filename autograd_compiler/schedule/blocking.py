"""Chooses the blocks of one nest: small enough for the cache, and enough for the threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from math import ceil, prod

from autograd_compiler.ir.expr import Reduce
from autograd_compiler.schedule.chains import CHAIN, LONG_SUM, LONG_SUM_CHAIN
from autograd_compiler.schedule.cost import Choice
from autograd_compiler.schedule.facts import can_cut, is_open, outer_reductions
from autograd_compiler.schedule.plan import storage
from autograd_compiler.schedule.profile import Profile
from autograd_compiler.schedule.site import Site

MOST_TASKS = 32
MOST_CHUNKS = 256
SHORT_RUN = 384  # bytes: what starting a run of memory costs, as bytes of traffic
REVISIT = 3  # what a result costs for each block that adds to it, as loads of it
BYTES_A_CYCLE = 16  # from beyond the second cache

Sizes = dict[str, int]


def tasks_wanted(site: Site, cycles: float) -> int:
    """How many pieces the work is worth cutting into. It is a power of two, which deals evenly."""
    pieces = cycles * site.tuning.noise() / max(1, site.tuning.target.thread_cycles) * 2
    return 1 if site.threaded or pieces < 2 else 1 << int(min(pieces, MOST_TASKS)).bit_length() - 1


class Blocking:
    def __init__(self, profile: Profile, choice: Choice, periods: Mapping[str, int]) -> None:
        self.profile, self.choice, self.tuning = profile, choice, profile.site.tuning
        self.sizes = dict(profile.extents)
        self.units = {n: choice.tile.count(n) * periods.get(n, 1) for n in profile.extents}
        whole = filter(can_cut, profile.nest.ranges.values())
        regular = [axis.name for axis in whole if axis.free.isdisjoint(self.sizes)]
        self.kept = [n for n in profile.own if n in regular and n not in profile.colliding]
        summed = [name for name in profile.summed if can_cut_sum(profile, name)]
        self.reduced = [n for n in (*profile.colliding, *summed) if n in regular]
        self.wanted = tasks_wanted(profile.site, choice.cycles)
        self.unknown: set[str] = set()  # to cut, even though one block is likely to be enough

        self._limit_chain([name for name in self.reduced if name in summed])
        budget = self.tuning.target.l2_bytes * 0.7 * self.tuning.noise()
        blockable = self.kept + [name for name in self.reduced if name in summed]
        if self._footprint(self.sizes | {name: self.units[name] for name in blockable}) > budget:
            blockable = self.kept  # no block fits, so shorter sums would only be more stores
        self._halve_while(lambda: self._footprint(self.sizes) > budget, blockable)
        self._add_tasks()
        self._allow_growth()

    @property
    def cut_sizes(self) -> Sizes:
        names = self.kept + self.reduced
        return {
            n: self.sizes[n]
            for n in names
            if self._blocks(self.sizes, [n]) > 1 or n in self.unknown
        }

    @property
    def parallel(self) -> int:
        if self.wanted == 1 and self.unknown.isdisjoint(self.kept):
            return 0
        share = prod(self.sizes[name] / self.profile.extents[name] for name in self.kept)
        return self.profile.site.parallel(self.choice.cycles * share / self._chunks(self.sizes))

    def unevenness(self, name: str) -> int:
        """What the last block lacks, in percent of the axis. Threads split the outermost axis."""
        room = self._blocks(self.sizes, [name]) * self.sizes[name]
        return 100 * room // self.profile.extents[name] - 100

    def chunks(self) -> Sizes:
        """For each reduced index that threads share, the most chunks to make of it."""
        left, chunks = self._chunks(self.sizes), {}
        for name in self.reduced:
            if left > 1 and name in self.cut_sizes:
                chunks[name] = min(left, self._blocks(self.sizes, [name]))
                left //= chunks[name]
        return chunks

    def _blocks(self, sizes: Sizes, names: Iterable[str]) -> int:
        return prod(ceil(self.profile.extents[name] / sizes[name]) for name in names)

    def _chunks(self, sizes: Sizes) -> int:
        if self.wanted == 1:
            return 1
        blocks, others = self._blocks(sizes, self.reduced), self._blocks(sizes, self.kept)
        for_threads = ceil(self.wanted / others) if others < min(self.wanted, 8) else 1
        for_precision = ceil(blocks / LONG_SUM_CHAIN)
        # Chunks of single terms would leave the same reduction to do over again.
        pairs = max(1, prod(self.profile.extents[name] for name in self.reduced) // 2)
        return min(blocks, max(for_threads, for_precision), pairs, MOST_CHUNKS)

    def _footprint(self, sizes: Sizes) -> float:
        largest: dict[object, float] = {}
        for access in self.profile.loads + self.profile.stores:
            key = access.read.tensor, access.names
            largest[key] = max(largest.get(key, 0), access.elements(sizes))
        return sum(largest.values()) * self.tuning.element_bytes

    def _traffic(self, sizes: Sizes) -> float:
        """The bytes that the blocks move, if the cache keeps nothing from one to the next."""
        profile, element = self.profile, self.tuning.element_bytes
        blocks = prod(max(1, profile.extents[n] / sizes[n]) for n in self.kept + self.reduced)
        chunks, total = self._chunks(sizes), 0.0
        for access in profile.loads + profile.stores:
            whole = access.elements(profile.extents) * element
            moved = blocks * access.elements(sizes) * (element + SHORT_RUN / access.run(sizes))
            if access in profile.stores and self._blocks(sizes, self.reduced) > 1:
                moved = REVISIT * moved + 3 * whole * chunks * (chunks > 1)
            elif storage(access.read.tensor) in self.choice.staged:
                # It is copied in each block, unless it is then better copied once for all.
                moved += 2 * min(moved, 2 * whole) * (whole > self.tuning.target.l2_bytes / 2)
            total += moved
        return total

    def _halved(self, name: str) -> Sizes | None:
        extent, unit = self.profile.extents[name], self.units[name]
        size = ceil(extent / (2 * self._blocks(self.sizes, [name])) / unit) * unit
        return self.sizes | {name: size} if size < self.sizes[name] else None

    def _best_half(self, names: Iterable[str]) -> Sizes | None:
        options = [sizes for name in names if (sizes := self._halved(name))]
        # Where it matters little, the outer index goes first.
        prices = [
            self._traffic(s) * self.tuning.noise() * (1 + n / 500) for n, s in enumerate(options)
        ]
        return options[prices.index(min(prices))] if options else None

    def _halve_while(self, condition: Callable[[], bool], names: list[str]) -> None:
        while condition() and (sizes := self._best_half(names)):
            self.sizes = sizes

    def _limit_chain(self, summed: list[str]) -> None:
        """Keeps any one accumulator from adding up too many terms."""
        tile = self.choice.tile
        sums = any(node.op == "sum" for node in self.profile.main)
        if self.tuning.dtype != "float" or not sums or tile.vector is None:
            return
        strands = tile.count(tile.vector) if tile.vector in summed else 1
        limit = strands * (LONG_SUM_CHAIN if self.profile.points(summed) > LONG_SUM else CHAIN)
        for name in summed:
            self._halve_while(lambda: prod(self.sizes[n] for n in summed) > limit, [name])
        for name in summed:
            if self._is_unknown(name) and self.sizes[name] > 8:
                room = limit // prod(self.sizes[n] for n in summed if n != name)
                self._cut_anyway(name, min(room, strands * LONG_SUM_CHAIN * 4))

    def _tasks(self, sizes: Sizes) -> int:
        return self._blocks(sizes, self.kept) * self._chunks(sizes)

    def _add_tasks(self) -> None:
        while (tasks := self._tasks(self.sizes)) < self.wanted:
            halves = {name: self._halved(name) for name in self.kept + self.reduced}
            sizes = self._best_half(
                n for n, half in halves.items() if half and self._tasks(half) > tasks
            )
            # The first few tasks are worth some traffic. Later ones only serve larger machines.
            worth = self.choice.cycles * (0.5 if tasks < 2 else 0.1 if tasks < 8 else 0.01)
            most = self._traffic(self.sizes) + worth * BYTES_A_CYCLE
            if not sizes or self._traffic(sizes) > most:
                break
            self.sizes = sizes

    def _allow_growth(self) -> None:
        """An axis that is longer at run time than was thought should still get threads."""
        unknown = [name for name in self.kept if self._is_unknown(name)]
        if unknown and not self.profile.site.threaded:
            growth = self.tuning.target.thread_cycles / self.choice.cycles
            self._cut_anyway(unknown[0], ceil(self.sizes[unknown[0]] * max(1, growth)))

    def _is_unknown(self, name: str) -> bool:
        return (
            is_open(self.profile.nest.ranges[name].extent) and self._blocks(self.sizes, [name]) == 1
        )

    def _cut_anyway(self, name: str, size: int) -> None:
        self.unknown.add(name)
        self.sizes[name] = ceil(max(size, self.sizes[name]) / self.units[name]) * self.units[name]


def can_cut_sum(profile: Profile, name: str) -> bool:
    """Whether the index is the main reductions' alone, and those can be taken in blocks."""
    others = [node for node, _ in profile.reductions if node not in profile.main]
    shared = any(axis.name == name for node in others for axis in node.axes)
    # Each block would find the peak of a `logsumexp` anew, which is quadratic.
    repeated = any(
        name not in node.free
        and profile.points(axis.name for axis in node.axes) >= profile.extents[name]
        for node in outer_reductions(*(node.body for node in profile.main), lazy_too=True)
    )
    return name in profile.summed and profile.is_separable and not (shared or repeated)


def is_bare_reduction(profile: Profile) -> bool:
    """Whether each store takes a main reduction as it is, so that blocks can add into it."""
    return all(
        isinstance(s.value, Reduce)
        and s.value in profile.main
        and s.reduction in (None, s.value.op)
        for s in profile.nest.stores
    )
