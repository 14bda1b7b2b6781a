"""The cost model of register tiles: the cycles that a nest takes with one, and what to stage.

It reads strides and counts, and knows no operator. Each loop body takes the longest of its
arithmetic, its loads, its accumulators' latency and its traffic from the second cache.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import ceil, inf, log2, prod

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten
from autograd_compiler.ir.expr import TRUE, Axis, Constraint, IndexValue
from autograd_compiler.ir.index import ZERO, Index, constant, var
from autograd_compiler.ir.mutator import substitute_index
from autograd_compiler.ir.node import walk
from autograd_compiler.schedule.facts import SEARCHES, flat_offset, is_safe, possible_values
from autograd_compiler.schedule.lanes import DEALT_STRIDES, LANE, along_lanes, cycle
from autograd_compiler.schedule.padding import is_regular
from autograd_compiler.schedule.plan import Storage, Tile, storage
from autograd_compiler.schedule.profile import Access, Profile, Region
from autograd_compiler.target import CACHE_LINE

# Cycles, as on most cores of the last ten years.
INSTRUCTION = 0.5  # arithmetic, a shuffle or a load: two start in a cycle
LATENCY = 4
STORE = 1.0
LINE_FROM_L2 = 1.5
FOLD = 6  # across the lanes of one vector
TEST = 2.5  # a guard around one load
LOOP = 1.0  # one trip
LOOP_ENTRY = 4.0
NEST_ENTRY = 20.0
OVERLAP = 0.15  # the share of the lesser costs that the greatest does not hide
CODE = 1.0  # fetching an instruction once, which also stands for the time to compile it
LARGEST_BODY = 400  # instructions


@dataclass(frozen=True)
class Choice:
    tile: Tile
    cycles: float
    staged: frozenset[Storage] = frozenset()  # the operands to copy first
    staged_result: bool = False  # whether to compute into another layout, and copy from that


@dataclass(frozen=True)
class _Load:
    """The ways to load one operand, in cycles a register."""

    access: Access
    direct: float
    across: str | None  # the index along which the direct way could transpose instead
    staged: float
    staging: float  # for the whole copy; infinite if there can be none


class Model:
    """Prices the tiles of one nest that have one vector index."""

    def __init__(self, profile: Profile, vector: str | None, lanes: int) -> None:
        self.profile, self.vector, self.lanes = profile, vector, lanes
        self.tuning = tuning = profile.site.tuning
        self.extents = profile.extents
        self.per_line = CACHE_LINE // tuning.element_bytes
        self.by_lane = 1.5 * lanes + 8
        self.transposing = INSTRUCTION * lanes * (2 + log2(lanes))
        self.loads = [self._ways(access) for access in profile.loads]
        self.arithmetic: dict[tuple[Region, frozenset[str]], float] = {}
        for item in profile.work:
            cost = item.cost * INSTRUCTION
            integer = item.node if isinstance(item.node, Constraint | IndexValue) else None
            if integer and vector in item.names and self._step(integer.index) is None:
                cost = self.by_lane
            key = item.region, item.names
            self.arithmetic[key] = self.arithmetic.get(key, 0) + cost
        self.regions = list(dict.fromkeys([profile.own, *(r for _, r in profile.reductions)]))
        self.scattered = [
            access
            for access in profile.stores
            if vector in profile.own and self._step(flat_offset(access.read)) != 1
        ]
        self.staged_result = bool(self.scattered) and can_split(profile)
        elements = sum(access.elements(self.extents) for access in profile.loads)
        self.in_l1 = elements * tuning.element_bytes <= tuning.target.l1_bytes
        self.heavy = any(item.cost > 10 for item in profile.work)
        self.plain = sum(item.cost for item in profile.work if item.region != profile.own) <= len(
            profile.reductions
        )

    def least(self) -> float:
        """No tile does better than this."""
        widest = {name: extent for name, extent in self.extents.items()}
        return sum(
            cost * self._executions(region, names, widest)
            for (region, names), cost in self.arithmetic.items()
        )

    def price(self, counts: Mapping[str, int]) -> Choice:
        profile = self.profile
        registers = {n: ceil(c / self.lanes) if n == self.vector else c for n, c in counts.items()}
        arithmetic, loading = dict.fromkeys(self.regions, 0.0), dict.fromkeys(self.regions, 0.0)
        lines, staged, total, body = dict(loading), set(), 0.0, 0.0
        for (region, names), cost in self.arithmetic.items():
            arithmetic[region] += cost * self._executions(region, names, counts)
            body += cost / INSTRUCTION * prod(registers.get(name, 1) for name in names)
        for load in self.loads:
            access = load.access
            loads = self._executions(access.region, access.names, counts)
            shared = self._overlap(access, counts)
            direct = load.direct * (1 if access.padded else shared)
            if load.across and counts.get(load.across, 1) > 1:
                direct = min(direct, self.transposing / min(counts[load.across], self.lanes))
            if loads * direct > loads * shared * load.staged + load.staging:
                staged.add(storage(access.read.tensor))
                direct, total = shared * load.staged, total + load.staging
            loading[access.region] += loads * direct
            body += prod(registers.get(name, 1) for name in access.names) * (1 + (direct > 2) * 3)
            if not self.in_l1:
                lines[access.region] += self._lines(
                    access, counts, storage(access.read.tensor) in staged
                )
        if body > LARGEST_BODY and prod(registers.values()) > 1 or not self._fits(registers):
            return Choice(Tile(), inf)
        for region in self.regions:
            trips = self._executions(region, frozenset(), counts)
            chain = prod(counts.get(n, 1) for n in region if n not in (*profile.own, self.vector))
            latency = 0 if region is profile.own else LATENCY * chain * trips
            parts = arithmetic[region], loading[region], latency, lines[region] * LINE_FROM_L2
            total += max(parts) + OVERLAP * (
                sum(parts) - max(parts) - (latency < max(parts)) * latency
            )
            total += self._loop_overhead(region, counts, trips)
        total += self._finishing(counts)
        variants = sum(self._has_rest(name, count) for name, count in counts.items())
        total = total * (1 + 0.01 * variants + body * 1e-4) + CODE * body * 2**variants
        tile = Tile(dict(counts), self.vector, self.lanes)
        return Choice(tile, total * self.tuning.noise(), frozenset(staged), self.staged_result)

    def _executions(self, region: Region, names: frozenset[str], counts: Mapping[str, int]) -> int:
        """How often something that uses `names` runs: once a register, and else once a tile."""
        times = 1
        for name in region:
            step = (
                counts.get(name, 1)
                if name not in names
                else self.lanes
                if name == self.vector
                else 1
            )
            times *= -(-self.extents[name] // step)
        return times

    def _overlap(self, access: Access, counts: Mapping[str, int]) -> float:
        """The share of a tile's loads that are distinct: `X[p+r]` repeats itself."""
        share = 1.0
        for dimension in access.dimensions:
            if len(dimension.slopes) > 1 and self.vector not in dimension.slopes:
                share *= dimension.width(counts) / prod(counts.get(n, 1) for n in dimension.slopes)
        return share

    def _lines(self, access: Access, counts: Mapping[str, int], staged: bool) -> float:
        """The cache lines that the tiles fetch, if the first cache keeps none from tile to tile."""
        own = self.profile.own
        box = {n: counts.get(n, 1) if n in own else self.extents[n] for n in access.region}
        packed = staged or self.vector not in access.names
        run = self.per_line if packed else min(access.run(box), self.per_line)
        return self._executions(own, frozenset(), counts) * access.elements(box) / run

    def _fits(self, registers: Mapping[str, int]) -> bool:
        """Whether the accumulators, and the operands that wait for another use, have registers."""
        profile = self.profile
        if not profile.reductions:
            return prod(registers.values()) <= max(self.lanes, 8)
        order = sorted(registers, key=lambda n: (n not in profile.own, n == self.vector))
        needed = (0 if self.plain else 2) + 6 * self.heavy
        for node, _ in profile.reductions:
            kept = node.free | ({self.vector} if self.vector not in profile.own else set())
            needed += prod(n for name, n in registers.items() if name in kept) * (
                1 + (node.op in SEARCHES)
            )
        for load in self.loads:
            access = load.access
            if access.region is profile.own:
                continue
            used = [name in access.names for name in order if registers[name] > 1]
            unrolled = [name for name in order if registers[name] > 1]
            after = unrolled[used.index(False) :] if False in used else []
            waiting = prod(registers[name] for name in after if name in access.names)
            if self._overlap(access, registers) < 1:
                waiting *= prod(registers[n] for n in unrolled if n not in profile.own)
            needed += waiting
        for access in profile.loads:
            # Each such row takes an address register, a way of one cache set, or a prefetcher.
            rows = prod(count for n, count in registers.items() if self._is_far(access, n))
            if rows > 8 and access.region is not profile.own:
                return False
        return needed <= self.tuning.target.registers or max(registers.values(), default=1) == 1

    @cache  # noqa: B019
    def _is_far(self, access: Access, name: str) -> bool:
        if name not in access.names or name == self.vector:
            return False
        last = max(n for n, d in enumerate(access.dimensions) if name in d.slopes)
        known = all(extent.value is not None for extent in access.read.tensor.shape[last + 1 :])
        stride = access.stride(name) * self.tuning.element_bytes
        streamed = self.profile.uses(access) < 16 and not access.padded and stride >= 1024
        return not known or stride % 4096 == 0 or streamed

    def _loop_overhead(self, region: Region, counts: Mapping[str, int], trips: int) -> float:
        looping = [name for name in region if counts.get(name, 1) < self.extents[name]]
        if not looping:
            return 0
        inner = (
            self.vector
            if self.vector in looping and region[-1] in self.profile.own
            else looping[-1]
        )
        return trips * (
            LOOP * OVERLAP + LOOP_ENTRY * counts.get(inner, 1) / self.extents[inner] * OVERLAP
        ) + (LOOP * trips if region is self.profile.own else 0)

    def _finishing(self, counts: Mapping[str, int]) -> float:
        """Folding and storing the results."""
        profile = self.profile
        results = self._executions(profile.own, frozenset(profile.own), counts)
        each = STORE * len(profile.stores)
        if self.vector and self.vector not in profile.own:
            each += (FOLD + counts[self.vector] / self.lanes) * len(profile.reductions)
        if not self.staged_result:
            return results * (each + self.by_lane * len(self.scattered))
        return results * each + sum(self._copying(a, True) for a in self.scattered)

    def _has_rest(self, name: str, count: int) -> bool:
        extents = possible_values(self.profile.nest.ranges[name].extent)
        return count > 1 and (extents is None or any(e % count and e > count for e in extents))

    def _in_lanes(self, index: Index) -> Index:
        assert self.vector
        spread = substitute_index(index, {self.vector: var(self.vector) * self.lanes + var(LANE)})
        if all(isinstance(atom, ix.Var | ix.Size) for atom, _ in spread.terms):
            return spread
        return Tighten({LANE: Axis(LANE, ZERO, constant(self.lanes))}).index(spread)

    def _step(self, index: Index) -> int | None:
        """The step from lane to lane, if it never changes. One that is not known is large."""
        if any(
            isinstance(p, ix.Lookup | ix.Checked) and self.vector in p.free for p in walk(index)
        ):
            return None
        line = along_lanes(self._in_lanes(index))
        return None if line is None else 4096 if line[1].value is None else line[1].value

    def _ways(self, access: Access) -> _Load:
        read, vector = access.read, self.vector
        direct, across, moved = INSTRUCTION, None, False
        if vector in access.names:
            offset = flat_offset(read)
            step = None if read.tensor.integer else self._step(offset)
            turns = cycle(self._in_lanes(offset), self.lanes) if is_regular(read) else None
            if step == 1:
                direct = self._contiguous(access)
            elif step == -1 or step == 0 or turns:
                direct = 2 * INSTRUCTION * len(turns or "ab")
            elif step in DEALT_STRIDES:
                direct, moved = 2 * INSTRUCTION * step, True
            else:
                direct, moved = self.by_lane, True
            if moved and step is not None:
                across = next(
                    (n for n in access.region if n != vector and access.stride(n) == 1), None
                )
            masked = access.padded is not None and vector in access.padded.node.children[0].free
            if step != 1 and (masked or access.guarded and not self._is_safe(access)):
                direct, across = self.by_lane, None
        direct += TEST * (access.padded is not None)
        reused = self.profile.uses(access) * self._idle_trips(access) > 1.5
        if not (reused and (moved or access.padded) and can_stage(access, vector, self.profile)):
            return _Load(access, direct, across, inf, inf)
        staged = INSTRUCTION
        for dimension in access.dimensions:
            if vector in dimension.slopes and vector is not None:
                slope = dimension.slopes[vector]
                staged *= 2 * slope if slope > 1 else 2 if len(dimension.slopes) > 1 else 1
        moved = moved and vector not in access.dimensions[-1].slopes
        return _Load(
            access, direct, across, staged, self._copying(access, moved) * self.tuning.noise()
        )

    def _is_safe(self, access: Access) -> bool:
        return is_safe(access.read, self.profile.ranges, False)

    def _contiguous(self, access: Access) -> float:
        """A load that straddles two cache lines counts twice."""
        last = access.dimensions[-1]
        aligned = len(last.slopes) == 1 and (
            last.extent % self.lanes == 0 or len(access.names) == 1
        )
        return INSTRUCTION * (1 if aligned else 1 + self.lanes / self.per_line)

    def _copying(self, access: Access, transposed: bool) -> float:
        """The cycles to copy an operand, shared among the trips of loops that it can precede."""
        elements = access.elements(self.extents)
        row = min(access.run(self.extents), access.dimensions[-1].extent if access.padded else inf)
        lanes = self.tuning.lanes
        vectors = elements / row * ceil(row / lanes)
        cycles = vectors * (2 + 2 * (access.padded is not None) + log2(lanes) * transposed)
        return (cycles + NEST_ENTRY) / self._idle_trips(access)

    def _idle_trips(self, access: Access) -> int:
        """How often the loops around the nest bring it the same operand."""
        trips, site = 1, self.profile.site
        while site.parent and not site.changes(access.read.tensor):
            idle = (axis for axis in site.axes if axis.name not in access.read.free)
            trips *= prod(max(1, self.profile.estimate(axis.extent)) for axis in idle)
            site = site.parent
        return trips


def can_stage(access: Access, vector: str | None, profile: Profile) -> bool:
    """Whether the operand fits a box, of which the vector index runs along one side."""
    along = [d for d in access.dimensions if vector in d.slopes]
    simple = len(along) <= 1 and all(
        vector not in subscript.free or subscript.coefficient(vector) in (1, *DEALT_STRIDES)
        for subscript in access.read.subscripts
        if vector
    )
    is_copy = any(store.value is access.read for store in profile.nest.stores)
    return simple and bool(access.names) and is_regular(access.read) and not is_copy


def can_split(profile: Profile) -> bool:
    """Whether the main reductions can be computed into tensors of their own."""
    plain = profile.nest.guard is TRUE and not profile.colliding
    return plain and bool(profile.main) and not any(node.op in SEARCHES for node in profile.main)
