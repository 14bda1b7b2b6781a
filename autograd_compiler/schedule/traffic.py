"""What it costs to bring each operand into vector registers, directly or through a staged copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, inf, lcm, log2, prod

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.index import ZERO, Index, constant, var
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.ir.node import walk
from autograd_compiler.schedule.facts import flat_offset, is_regular, is_safe, needs_each_lane
from autograd_compiler.schedule.lanes import (
    LANE,
    MOST_WINDOWS,
    along_lanes,
    in_each_lane,
    is_compact,
    windows,
)
from autograd_compiler.schedule.profile import Access, Profile
from autograd_compiler.target import CACHE_LINE

# Cycles, as on most cores of the last ten years.
INSTRUCTION = 0.5  # arithmetic, a shuffle or a load: two start in a cycle
TEST = 2.5  # a guard around one load
NEST_ENTRY = 20.0


@dataclass(frozen=True)
class Route:
    """The ways between one operand and a register, in cycles."""

    access: Access
    direct: float
    neighbour: str | None = None  # the index that is contiguous, if the vector index is not
    stride: int = 0  # of the vector index, if it is small enough to shuffle
    staged: float = inf
    staging: float = inf  # for the whole copy


class Traffic:
    """The routes of a nest's operands, given its vector index."""

    def __init__(self, profile: Profile, vector: str | None, lanes: int) -> None:
        self.profile, self.vector, self.lanes = profile, vector, lanes
        self.tuning = profile.site.tuning
        self.by_lane = 1.5 * lanes + 8
        # With `w//3` in a subscript, only every third vector has the same pattern of lanes.
        divisors = (
            node.divisor.value or 1
            for node in walk(*profile.nest.expressions)
            if isinstance(node, ix.Quotient | ix.Remainder) and vector in node.free
        )
        self.period = lcm(lanes, *(n for n in divisors if 0 < n <= MOST_WINDOWS)) // lanes
        self.period = self.period if self.period <= MOST_WINDOWS else 1
        self.loads = [self._with_staging(self._direct(access)) for access in profile.loads]
        stored = profile.stores if vector in profile.own else []
        self.scattered = [self._direct(access) for access in stored if self._step(access) != 1]

    def load_cycles(self, route: Route, counts: Mapping[str, int]) -> float:
        """For a direct load. Neighbours in the tile share its windows, or a transpose."""
        neighbours = min(counts.get(route.neighbour or "", 1), route.stride or self.lanes)
        if neighbours == 1:
            return route.direct
        if route.stride:
            return INSTRUCTION * (route.stride / neighbours + route.stride - 1)
        return min(route.direct, INSTRUCTION * self.lanes * (2 + log2(self.lanes)) / neighbours)

    def store_cycles(self, route: Route, counts: Mapping[str, int]) -> float:
        """For a scattered store. A tile that fills every gap can shuffle instead."""
        if route.stride and counts.get(route.neighbour or "", 1) == route.stride:
            return INSTRUCTION * (route.stride - 1)
        return self.by_lane * (2 if self.profile.colliding else 1)

    def is_patterned(self, index: Index) -> bool:
        """Whether the lanes of an integer differ by constants."""
        spread = self._in_lanes(index)
        return bool(spread and len({n.terms for n in in_each_lane(spread, self.lanes)}) == 1)

    def result_cycles(self, access: Access) -> float:
        """To stage a result. A scatter's must be cleared and copied wherever it might reach."""
        extents, colliding = self.profile.extents, set(self.profile.colliding)
        anywhere = (d for d in access.dimensions if colliding.intersection(d.slopes))
        return self._copy_cycles(access, True) * prod(d.extent / d.width(extents) for d in anywhere)

    def _copy_cycles(self, access: Access, transposed: bool) -> float:
        lanes, extents = self.tuning.lanes, self.profile.extents
        row = min(access.run(extents), access.dimensions[-1].extent if access.padded else inf)
        vectors = access.elements(extents) / row * ceil(row / lanes)
        each = 2 + 2 * (access.padded is not None) + log2(lanes) * transposed
        return vectors * each + NEST_ENTRY

    def _in_lanes(self, index: Index) -> Index | None:
        assert self.vector
        if needs_each_lane(index, self.vector):
            return None
        start = var(self.vector) * (self.lanes * self.period)
        spread = substitute_index(index, {self.vector: start + var(LANE)})
        if ix.is_linear(spread):
            return spread
        return Tighten({LANE: Axis(LANE, ZERO, constant(self.lanes))}).index(spread)

    def _step(self, access: Access) -> int | None:
        offset = self._in_lanes(flat_offset(access.read))
        line = offset and along_lanes(offset)
        return line[1].value if line and not access.read.tensor.integer else None

    def _direct(self, access: Access) -> Route:
        test = TEST * (access.padded is not None)
        if self.vector not in access.names:
            return Route(access, INSTRUCTION + test)
        step = self._step(access)
        if step == 1:
            return Route(access, self._contiguous(access) + test)
        offset = self._in_lanes(flat_offset(access.read))
        if offset is None or access.read.tensor.integer or self._is_masked(access):
            return Route(access, self.by_lane * (1 if offset else 2) + test)
        others = (name for name in access.region if name != self.vector)
        neighbour = next((name for name in others if access.stride(name) == 1), None)
        if is_compact(offset, self.lanes, self.lanes):
            each = in_each_lane(offset, self.lanes)
            cycles = 2 * INSTRUCTION * len(windows(each, self.lanes)) + test
            return (
                Route(access, cycles, neighbour, step)
                if step and step > 1
                else Route(access, cycles)
            )
        return Route(access, self.by_lane + test, neighbour if along_lanes(offset) else None)

    def _is_masked(self, access: Access) -> bool:
        guards = [access.padded.guard] if access.padded else []
        varying = any(self.vector in guard.free for guard in [*guards, *access.guards])
        return varying and not is_safe(access.read, self.profile.ranges)

    def _contiguous(self, access: Access) -> float:
        """A load that straddles two cache lines counts twice."""
        last = access.dimensions[-1]
        whole_rows = last.extent % self.lanes == 0 or len(access.names) == 1
        straddling = (
            0
            if len(last.slopes) == 1 and whole_rows
            else self.lanes * self.tuning.element_bytes / CACHE_LINE
        )
        return INSTRUCTION * (1 + straddling)

    def _with_staging(self, route: Route) -> Route:
        access = route.access
        along = next((d for d in access.dimensions if self.vector in d.slopes), None)
        transposed = along is not None and along is not access.dimensions[-1]
        # Every gather from one tensor stages the whole of it, so they share a copy.
        gathers = [a for a in self.profile.loads if a.read.tensor is access.read.tensor]
        sharing = self._idle_trips(access) * (1 if is_regular(access.read) else len(gathers))
        reused = self.profile.uses(access) * sharing > 1.5
        if not (
            reused
            and (transposed or access.padded)
            and can_stage(access, self.vector, self.profile)
        ):
            return route
        staged = INSTRUCTION
        if along and self.vector:
            if not self.is_patterned(access.read.subscripts[access.dimensions.index(along)]):
                return route
            slope = along.slopes[self.vector]
            staged *= 2 * ceil(slope) if slope != 1 or len(along.slopes) > 1 else 1
        staging = self._copy_cycles(access, transposed) / sharing
        staging *= self.tuning.noise()
        return Route(access, route.direct, route.neighbour, route.stride, staged, staging)

    def _idle_trips(self, access: Access) -> int:
        """How often the loops around the nest bring it the same operand."""
        return prod(trips for _, trips in self.profile.idle_loops(access))


def can_stage(access: Access, vector: str | None, profile: Profile) -> bool:
    """Whether the operand fits a box, of which the vector index runs along at most one side."""
    along = [subscript for subscript in access.read.subscripts if vector in subscript.free]
    is_copy = any(store.value is access.read for store in profile.nest.stores)
    boxed = len(along) <= 1 and all(map(is_regular, along)) and bool(access.names)
    return boxed and not (is_copy and not profile.colliding or access.read.tensor.integer)
