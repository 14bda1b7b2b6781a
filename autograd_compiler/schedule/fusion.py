"""Finds groups of steps to run a block at a time, so that what they share stays in the cache.

The statements of a softmax and of its gradient all work row by row. Cut along the rows, they make
one trip to memory between them, and their intermediates shrink to a few rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, prod

from autograd_compiler.ir.expr import Read
from autograd_compiler.ir.index import ZERO, Index
from autograd_compiler.schedule.blocking import BYTES_A_CYCLE, SHORT_RUN, can_cut_sum, tasks_wanted
from autograd_compiler.schedule.cutting import Cut, reduces_over
from autograd_compiler.schedule.facts import is_open
from autograd_compiler.schedule.plan import (
    Loop,
    Nest,
    Step,
    Storage,
    nests,
    storage,
    touched,
    written,
)
from autograd_compiler.schedule.profile import Profile
from autograd_compiler.schedule.site import Site

WINDOW = 64  # how far ahead a group looks for members
FEWEST_TASKS = 8
LEAST_GAIN = 0.05  # for less, each member is better off with blocks of its own
PARTIALS = 16  # the most chunks that a group's reductions are split into
REUSED_ROWS = 16  # a block with fewer starves the register tile of a product


@dataclass
class Seam:
    """One index that all the members of a group have, under names of their own."""

    extent: Index
    indices: dict[Nest, str] = field(default_factory=dict)
    axes: dict[Storage, int] = field(default_factory=dict)  # where it subscripts each tensor
    written: set[Storage] = field(default_factory=set)
    unaligned: set[Storage] = field(default_factory=set)  # read in some other way
    unfinished: set[Storage] = field(default_factory=set)  # reduced over it

    def copy(self) -> Seam:
        sets = (set(self.written), set(self.unaligned), set(self.unfinished))
        return Seam(self.extent, dict(self.indices), dict(self.axes), *sets)


@dataclass(frozen=True)
class Group:
    steps: list[Step]
    cuts: list[Cut] = field(default_factory=list)
    parallel: bool = False


class Fusion:
    def __init__(self, site: Site, steps: Sequence[Step]) -> None:
        self.site, self.tuning = site, site.tuning
        self.profiles: dict[Nest, Profile] = {}
        self.repeats: dict[Nest, int] = {}  # the steps of the scan that a nest is in
        self.touched = {id(step): touched(step) for step in steps}
        self.vast = site.tuning.vast
        for step in steps:
            home = Site(site.tuning, site, step.axes) if isinstance(step, Loop) else site
            for nest in nests([step]):
                self.profiles[nest] = profile = Profile(nest, home)
                self.repeats[nest] = prod(
                    profile.estimate(a.extent) for a in home.axes if home is not site
                )

    def groups(self, steps: Sequence[Step]) -> Iterator[Group]:
        pending = list(steps)
        while pending:
            options = [o for seam in self._seams(pending[0]) if (o := self._grow(seam, pending))]
            if not options:
                yield Group([pending.pop(0)])
                continue
            _, before, group = max(options, key=lambda option: option[0])
            yield from self.groups(before)
            yield group
            placed = {id(step) for step in before + group.steps}
            pending = [step for step in pending if id(step) not in placed]

    def _seams(self, leader: Step) -> Iterator[Seam]:
        for nest in list(nests([leader]))[:1]:
            profile = self.profiles[nest]
            for name in profile.own + profile.summed:
                seam = Seam(nest.ranges[name].stop, {nest: name})
                if profile.extents[name] > 1 and (joined := self._join(seam, leader)):
                    yield joined

    def _grow(self, seam: Seam, pending: list[Step]) -> tuple[float, list[Step], Group] | None:
        """The best group along a seam: what it saves, the steps that must precede it, and itself."""
        members, skipped = [pending[0]], list[Step]()
        blocked, involved = set[Storage](), written(pending[0])  # written after it; in or after it
        for step in pending[1:WINDOW]:
            uses = self.touched[id(step)]
            joined = None if uses & blocked else self._join(seam, step)
            if joined:
                seam = joined
                members.append(step)
                involved |= written(step)
            elif uses & involved:
                blocked |= written(step)
                involved |= written(step)
            else:
                skipped.append(step)
        needed, before = touched(*members), list[Step]()
        for step in reversed(skipped):
            if written(step) & needed:
                before.insert(0, step)
                needed |= self.touched[id(step)]
        if len(members) == 1 and isinstance(members[0], Nest):
            return None
        saving, cycles = self._saving(seam), self._cycles(seam)
        launches = len(seam.indices) * self.tuning.target.thread_cycles * (not self.site.threaded)
        if (saving / BYTES_A_CYCLE + launches) * self.tuning.noise() < cycles * LEAST_GAIN:
            if not any(isinstance(step, Loop) or written(step) & self.vast for step in members):
                return None
        group = self._size(members, [seam])
        return (saving, before, group) if group else None

    def _cycles(self, seam: Seam) -> float:
        return sum(self.profiles[nest].cycles * self.repeats[nest] for nest in seam.indices)

    def _join(self, seam: Seam, step: Step) -> Seam | None:
        """The seam with this step's nests added, if that is legal and does them no harm."""
        seam, waiting = seam.copy(), list(nests([step]))
        while waiting:
            named = ((nest, self._index(seam, nest)) for nest in waiting)
            nest, name = next((pair for pair in named if pair[1]), (waiting[0], None))
            if not name or not self._admit(seam, nest, name, isinstance(step, Loop)):
                return None
            waiting.remove(nest)
        return seam

    def _index(self, seam: Seam, nest: Nest) -> str | None:
        shared = (
            access.subscripts[seam.axes[storage(access.tensor)]].bare
            for access in (*nest.reads, *nest.writes)
            if storage(access.tensor) in seam.axes
        )
        return seam.indices.get(nest) or next(
            (name for name in shared if name in nest.ranges), None
        )

    def _admit(self, seam: Seam, nest: Nest, name: str, in_scan: bool) -> bool:
        profile, axis = self.profiles[nest], nest.ranges[name]
        if axis.start is not ZERO or axis.stop is not seam.extent or axis.free & nest.ranges.keys():
            return False
        reduces = reduces_over(nest, name)
        if reduces and (in_scan or name not in profile.own and not can_cut_sum(profile, name)):
            return False
        if name in profile.bounding:
            return False
        moving, fixed = self._bytes(nest, name)
        vast = not self.vast.isdisjoint(touched(nest))  # blocking it is worth any harm
        if fixed > self.tuning.target.l2_bytes / 2 * self.tuning.noise() and not (in_scan or vast):
            return False
        if reduces and not vast:
            results = (
                sum(a.elements(profile.extents) for a in profile.stores) * self.tuning.element_bytes
            )
            if (
                results * min(FEWEST_TASKS, profile.extents[name]) * 2
                > moving * self.tuning.noise()
            ):
                return False
        if (
            touched(nest) & seam.unfinished
            or reduces
            and written(nest) & (seam.written | seam.unaligned)
        ):
            return False
        for access in (*nest.reads, *(() if reduces else nest.writes)):
            key, place = storage(access.tensor), _bare_axis(access, name)
            if place is None or seam.axes.setdefault(key, place) != place:
                seam.unaligned.add(key)
        (seam.unfinished if reduces else seam.written).update(written(nest))
        seam.indices[nest] = name
        return not seam.written & seam.unaligned

    def _bytes(self, nest: Nest, name: str) -> tuple[float, float]:
        """What a nest touches that moves with the index, and what does not."""
        profile, sizes = self.profiles[nest], {True: 0.0, False: 0.0}
        for access in {
            (a.read.tensor, a.names): a for a in profile.loads + profile.stores
        }.values():
            sizes[name in access.names] += (
                access.elements(profile.extents) * self.tuning.element_bytes
            )
        return sizes[True], sizes[False]

    def _saving(self, seam: Seam) -> float:
        """The bytes that the members would otherwise each fetch, less those that they fetch once."""
        apart = sum(
            self._bytes(nest, name)[0] * self.repeats[nest] for nest, name in seam.indices.items()
        )
        moving, _, run = self._footprint([seam], [1 << 60])
        _, _, shortest = self._footprint([seam], [1])
        return (apart - moving) * (
            1 + 1e-3 * min(shortest * self.tuning.element_bytes / SHORT_RUN, 100)
        )

    def _footprint(self, seams: list[Seam], sizes: list[int]) -> tuple[float, float, float]:
        """For one block: the bytes that move with the last seam, the most that one member needs
        besides, and the shortest run of the former."""
        moving: dict[Storage, float] = {}
        fixed, shortest = 0.0, float("inf")
        for nest, name in seams[-1].indices.items():
            profile, still = self.profiles[nest], 0.0
            box = profile.extents | {
                s.indices[nest]: min(size, profile.extents[s.indices[nest]])
                for s, size in zip(seams, sizes, strict=True)
            }
            for access in profile.loads + profile.stores:
                key, elements = storage(access.read.tensor), access.elements(box)
                if name not in access.names:
                    still += elements
                    continue
                moving[key] = max(moving.get(key, 0), elements)
                still += access.elements(box | {name: 1}) * 2 - access.elements(box | {name: 2})
                if elements * 8 > max(moving.values()):
                    shortest = min(shortest, access.run(box))
            fixed = max(fixed, still)
        element = self.tuning.element_bytes
        return sum(moving.values()) * element, fixed * element, shortest

    def _size(self, members: list[Step], seams: list[Seam]) -> Group | None:
        """Cuts along the last seam, given blocks of one along the others. None if it cannot pay."""
        target, seam, ones = self.tuning.target, seams[-1], [1] * (len(seams) - 1)
        extents = [
            self.profiles[n].extents[name] for s in seams for n, name in [*s.indices.items()][:1]
        ]
        wanted, extent = tasks_wanted(self.site, self._cycles(seam)), extents[-1]
        whole, _, _ = self._footprint(seams, [*ones, extent])
        scans = [step for step in members if isinstance(step, Loop)]
        if not ones and wanted == 1 and whole <= target.l2_bytes / 2 * self.tuning.noise():
            return None
        row, fixed, _ = self._footprint(seams, [*ones, 1])
        row = max(whole / extent, 1)
        roomy = min(
            target.l2_bytes / 2,
            max(target.l1_bytes * 0.7, 4 * fixed, target.l2_bytes * bool(scans)),
        )
        size = _power_of_two(
            min(roomy * self.tuning.noise() / row, extent * prod(extents[:-1]) / wanted)
        )
        if fixed > 2 * row:
            size = max(size, min(REUSED_ROWS, _power_of_two(extent / 2)))
        while (
            size < extent
            and self._footprint(seams, [*ones, size])[2] * self.tuning.element_bytes
            < SHORT_RUN / 2 / self.tuning.noise()
        ):
            size *= 2
        size = size if is_open(seam.extent) else min(size, extent)
        tasks = prod(extents[:-1]) * ceil(extent / size)
        if size == 1 and (tasks < wanted or row > target.l2_bytes / 2):
            for further in self._further(members, seams):
                if group := self._size(members, [*seams, further]):
                    return group
        stepwise = bool(scans) and all(
            tasks_wanted(self.site, self.profiles[n].cycles) < 4 for n in nests(scans)
        )
        if tasks < max(2, 2 if stepwise else min(wanted, FEWEST_TASKS)) and not is_open(
            seam.extent
        ):
            return None
        chunks = min(wanted, PARTIALS)
        cuts = [
            Cut(s.indices, s.extent, n, chunks if len(seams) == 1 else min(chunks, FEWEST_TASKS))
            for s, n in zip(seams, [*ones, size], strict=True)
        ]
        return Group(members, cuts, wanted > 1)

    def _further(self, members: list[Step], seams: list[Seam]) -> Iterator[Seam]:
        """Other seams through the same members."""
        for first in self._seams(members[0]):
            seam: Seam | None = first
            for step in members[1:]:
                seam = seam and self._join(seam, step)
            if not seam or any(
                s.indices[n] == name for s in seams for n, name in seam.indices.items()
            ):
                continue
            if len({frozenset(s.unfinished) for s in (*seams, seam) if s.unfinished}) <= 1:
                yield seam


def _bare_axis(access: Read, name: str) -> int | None:
    return next(
        (n for n, subscript in enumerate(access.subscripts) if subscript.bare == name), None
    )


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)
