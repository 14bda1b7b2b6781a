"""Measures of the nests on a seam, by which fusion decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.index import ZERO, constant
from autograd_compiler.schedule.blocking import SHORT_RUN
from autograd_compiler.schedule.cost import Choice
from autograd_compiler.schedule.cutting import reduces_over
from autograd_compiler.schedule.plan import Loop, Nest, Step, Storage, nests, storage
from autograd_compiler.schedule.profile import Profile
from autograd_compiler.schedule.reindex import reindex
from autograd_compiler.schedule.seams import Seam
from autograd_compiler.schedule.site import Site
from autograd_compiler.schedule.tiling import choose_tile

MAJOR_SHARE = 0.1  # of a group's time: the tile of a member with less does not matter
SOME_TASKS = 16  # a guess at the blocks, before their size is chosen
HARM = 1.3  # how much slower a member's tile may get


@dataclass(frozen=True)
class Footprint:
    """Of one block, in bytes."""

    moving: float  # all that the next block no longer needs
    fixed: float  # the most that one member needs besides, halos included
    run: float  # the shortest contiguous piece of a large tensor


class Members:
    def __init__(self, site: Site, steps: Sequence[Step]) -> None:
        self.tuning, self.element = site.tuning, site.tuning.element_bytes
        self.profiles: dict[Nest, Profile] = {}
        self.repeats: dict[Nest, int] = {}  # the steps of the scan that a nest is in
        self._choices: dict[Nest, Choice] = {}
        for step in steps:
            time = step.axes if isinstance(step, Loop) else ()
            for nest in nests([step]):
                self.profiles[nest] = profile = Profile(nest, Site(site.tuning, site, time))
                self.repeats[nest] = prod(max(1, profile.estimate(axis.extent)) for axis in time)

    def extent(self, seam: Seam) -> int:
        nest, name = next(iter(seam.indices.items()))
        return self.profiles[nest].extents[name]

    def cycles(self, seam: Seam) -> float:
        return sum(self.profiles[nest].cycles * self.repeats[nest] for nest in seam.indices)

    def bytes(self, nest: Nest, name: str) -> tuple[float, float, float]:
        """What a nest touches that moves with the index, what does not, and what it writes."""
        profile = self.profiles[nest]
        distinct = {(a.read.tensor, a.names): a for a in profile.loads + profile.stores}.values()
        moving = sum(a.elements(profile.extents) for a in distinct if name in a.names)
        fixed = sum(a.elements(profile.extents) for a in distinct if name not in a.names)
        results = sum(access.elements(profile.extents) for access in profile.stores)
        return moving * self.element, fixed * self.element, results * self.element

    def saving(self, seam: Seam) -> float:
        """The bytes that no longer move, less the price of partial results and of short runs."""
        apart = sum(self.bytes(n, name)[0] * self.repeats[n] for n, name in seam.indices.items())
        extent = self.extent(seam)
        together = self.footprint([seam], extent).moving
        run = self.footprint([seam], ceil(extent / SOME_TASKS)).run
        reducing = (entry for entry in seam.indices.items() if reduces_over(*entry))
        results = sum(self.bytes(*entry)[2] for entry in reducing)
        return apart - together * (1 + SHORT_RUN / run) - results * min(extent, SOME_TASKS)

    def footprint(self, seams: list[Seam], size: int) -> Footprint:
        """For a block of this size along the last seam, and of one along the others."""
        moving: dict[Storage, float] = {}
        fixed, run = 0.0, inf
        for nest, name in seams[-1].indices.items():
            profile, kept = self.profiles[nest], 0.0
            box = profile.extents | {seam.indices[nest]: 1 for seam in seams[:-1]}
            one, two, block = (box | {name: n} for n in (1, 2, min(size, box[name])))
            for access in profile.loads + profile.stores:
                kept += 2 * access.elements(one) - access.elements(two)
                if name in access.names:
                    key, elements = storage(access.read.tensor), access.elements(block)
                    moving[key] = max(moving.get(key, 0), elements)
                    run = (
                        min(run, access.run(block)) if elements * 8 > max(moving.values()) else run
                    )
            fixed = max(fixed, kept)
        return Footprint(*(n * self.element for n in (sum(moving.values()), fixed, run)))

    def starves(self, seam: Seam, size: int) -> bool:
        """Whether a block this small leaves a member without the vector index that it needs."""
        if size >= self.tuning.lanes or self.tuning.random:
            return False
        for nest, name in seam.indices.items():
            profile = self.profiles[nest]
            major = profile.cycles * self.repeats[nest] >= MAJOR_SHARE * self.cycles(seam)
            if major and self._choice(nest).tile.vector == name:
                block = reindex(nest, {}, {name: [Axis(name, ZERO, constant(size))]})
                cycles = choose_tile(Profile(block, profile.site)).cycles
                if cycles * ceil(profile.extents[name] / size) > HARM * self._choice(nest).cycles:
                    return True
        return False

    def _choice(self, nest: Nest) -> Choice:
        if nest not in self._choices:
            self._choices[nest] = choose_tile(self.profiles[nest])
        return self._choices[nest]
