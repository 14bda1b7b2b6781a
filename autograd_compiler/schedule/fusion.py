"""Finds groups of steps to run a block at a time, so that what they share stays in the cache.

The statements of a softmax and of its gradient all work row by row. Cut along the rows, they make
one trip to memory between them, and their intermediates shrink to a few rows. A scan joins a group
whole, which is how a batch is threaded outside the loop over time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, prod

from autograd_compiler.schedule.blocking import BYTES_A_CYCLE, SHORT_RUN, can_cut_sum, tasks_wanted
from autograd_compiler.schedule.cutting import Cut, reduces_over
from autograd_compiler.schedule.facts import is_open
from autograd_compiler.schedule.members import Members
from autograd_compiler.schedule.plan import Loop, Nest, Step, Storage, nests, touched, written
from autograd_compiler.schedule.seams import Seam
from autograd_compiler.schedule.site import Site

WINDOW = 64  # how far ahead a group looks for members
FEWEST_TASKS = 8
LEAST_GAIN = 0.05  # for less, each member is better off with blocks of its own
MOST_CHUNKS = 16
REUSED_ROWS = 16  # a block with fewer starves the register tile of a product


@dataclass(frozen=True)
class Group:
    steps: list[Step]
    cuts: list[Cut] = field(default_factory=list)
    parallel: int = 0


class Fusion:
    def __init__(self, site: Site, steps: Sequence[Step]) -> None:
        self.site, self.tuning, self.target = site, site.tuning, site.tuning.target
        self.members = Members(site, steps)
        self.touched = {id(step): touched(step) for step in steps}

    def groups(self, steps: Sequence[Step]) -> Iterator[Group]:
        """All of the steps, in a legal order. Each group grows from the first step left."""
        pending = list(steps)
        while pending:
            options = [self._grow(seam, pending) for seam in self._seams(pending[0])]
            options.sort(key=lambda option: -self.members.saving(option[0]))
            paying = (option for option in options if self._pays(*option[:2]))
            sized = ((self._size(members, [seam]), before) for seam, members, before in paying)
            group, before = next((pair for pair in sized if pair[0]), (None, []))
            yield from self.groups(before)
            yield (group := group or Group(pending[:1]))
            placed = {id(step) for step in before + group.steps}
            pending = [step for step in pending if id(step) not in placed]

    def _seams(self, leader: Step) -> Iterator[Seam]:
        for nest in list(nests([leader]))[:1]:
            profile = self.members.profiles[nest]
            for name in profile.own + profile.summed:
                seam = self._join(Seam(nest.ranges[name].stop), leader, name)
                if seam and profile.extents[name] > 1:
                    yield seam

    def _grow(self, seam: Seam, pending: list[Step]) -> tuple[Seam, list[Step], list[Step]]:
        """The seam with every member that can join, those members, and what must precede them."""
        members, skipped = pending[:1], list[Step]()
        later, involved = set[Storage](), written(*members)  # written after the group; in or after
        for step in pending[1:WINDOW]:
            uses = self.touched[id(step)]
            if joined := (None if uses & later else self._join(seam, step)):
                seam = joined
                members.append(step)
            elif uses & involved:
                later |= written(step)
            else:
                skipped.append(step)
                continue
            involved |= written(step)
        needed, before = touched(*members), list[Step]()
        for step in reversed(skipped):
            if written(step) & needed:
                before.insert(0, step)
                needed |= self.touched[id(step)]
        return seam, members, before

    def _join(self, seam: Seam, step: Step, name: str | None = None) -> Seam | None:
        """The seam through all of a step's nests. `name` is the first one's index, if known."""
        waiting, in_scan = list(nests([step])), isinstance(step, Loop)
        while waiting:
            named = ((nest, name or seam.index_in(nest)) for nest in waiting)
            nest, index = next((pair for pair in named if pair[1]), (waiting[0], None))
            joined = (
                seam.through(nest, index) if index and self._suits(nest, index, in_scan) else None
            )
            if joined is None:
                return None
            seam, name = joined, None
            waiting.remove(nest)
        return seam

    def _suits(self, nest: Nest, name: str, in_scan: bool) -> bool:
        """Whether the nest can be cut along the index, with no harm to its speed."""
        profile, reduces = self.members.profiles[nest], reduces_over(nest, name)
        if reduces and (in_scan or name not in profile.own and not can_cut_sum(profile, name)):
            return False
        if in_scan or touched(nest) & self.tuning.vast:
            return True
        moving, fixed, results = self.members.bytes(nest, name)
        partials = 2 * results * min(FEWEST_TASKS, profile.extents[name]) * reduces
        noise = self.tuning.noise()
        return fixed <= self.target.l2_bytes / 2 * noise and partials <= moving * noise

    def _pays(self, seam: Seam, members: list[Step]) -> bool:
        if any(isinstance(step, Loop) for step in members):
            return True
        launches = 0 if self.site.threaded else len(members) * self.target.thread_cycles
        gain = (self.members.saving(seam) / BYTES_A_CYCLE + launches) * self.tuning.noise()
        enough = gain >= self.members.cycles(seam) * LEAST_GAIN
        return len(members) > 1 and (enough or bool(written(*members) & self.tuning.vast))

    def _size(self, members: list[Step], seams: list[Seam]) -> Group | None:
        """Cuts along the last seam, and in ones along the others. None if that is no use."""
        *outer, seam = seams
        cycles, extent = self.members.cycles(seam), self.members.extent(seam)
        wanted, others = tasks_wanted(self.site, cycles), prod(map(self.members.extent, outer))
        whole = self.members.footprint(seams, extent).moving
        if not outer and wanted == 1 and whole <= self.target.l2_bytes / 2 * self.tuning.noise():
            return None
        scans = [step for step in members if isinstance(step, Loop)]
        size = self._block(seams, whole / extent, extent * others / wanted, bool(scans))
        tasks = others * ceil(extent / size)
        if size == 1 and (tasks < wanted or whole / extent > self.target.l2_bytes / 2):
            further = sorted(self._further(members, seams), key=self.members.saving, reverse=True)
            deeper = (self._size(members, [*seams, more]) for more in further)
            if group := next(filter(None, deeper), None):
                return group
        # Two tasks are better than none, if one step of a scan is too short to share out.
        steps = (self.members.profiles[nest].cycles for nest in nests(scans))
        brief = scans and all(tasks_wanted(self.site, step) < 4 for step in steps)
        too_few = size >= extent or tasks < (2 if brief else min(wanted, FEWEST_TASKS))
        if too_few and not is_open(seam.extent):
            return None
        chunks = min(wanted, FEWEST_TASKS if outer else MOST_CHUNKS)
        cuts = [Cut(s.indices, s.extent, size if s is seam else 1, chunks) for s in seams]
        tasks = min(tasks, chunks) if any(s.unfinished for s in seams) else tasks
        return Group(members, cuts, self.site.parallel(cycles / tasks) if wanted > 1 else 0)

    def _block(self, seams: list[Seam], row_bytes: float, most: float, has_scan: bool) -> int:
        """As few rows as fill the first cache, unless something that they all share wants more."""
        extent, fixed = self.members.extent(seams[-1]), self.members.footprint(seams, 1).fixed
        room = self.target.l2_bytes / 2
        room = room if has_scan else min(room, max(self.target.l1_bytes * 0.7, 4 * fixed))
        size = _power_of_two(min(room * self.tuning.noise() / max(row_bytes, 1), most))
        if fixed > 2 * row_bytes:
            size = max(size, min(REUSED_ROWS, _power_of_two(extent / 2)))
        shortest = SHORT_RUN / 2 / self.tuning.noise()
        while size < extent and (
            self.members.footprint(seams, size).run < shortest
            or self.members.starves(seams[-1], size)
        ):
            size *= 2
        return size

    def _further(self, members: list[Step], seams: list[Seam]) -> Iterator[Seam]:
        """Other seams through the same members, of which the same ones reduce, if any."""
        for first in self._seams(members[0]):
            seam: Seam | None = first
            for step in members[1:]:
                seam = seam and self._join(seam, step)
            if seam and not any(seam.indices.items() & other.indices.items() for other in seams):
                reduced = {other.unfinished for other in (*seams, seam) if other.unfinished}
                if len(reduced) <= 1:
                    yield seam


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)
