"""The cost model of register tiles: the cycles that a nest takes with one, and what to stage.

It reads strides and counts, and knows no operator. Each loop body takes the longest of its
arithmetic, its loads, its accumulators' latency and its traffic from the second cache.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, inf, prod

from autograd_compiler.ir.expr import Constraint, IndexValue
from autograd_compiler.schedule.facts import SEARCHES, is_open, possible_values
from autograd_compiler.schedule.plan import Storage, Tile, storage
from autograd_compiler.schedule.profile import Access, Profile, Region
from autograd_compiler.schedule.traffic import INSTRUCTION, Traffic
from autograd_compiler.target import CACHE_LINE

Counts = Mapping[str, int]

# In cycles.
LATENCY = 4
STORE = 1.0
LINE_FROM_L2 = 1.5
FOLD = 6  # across the lanes of one vector
LOOP, LOOP_ENTRY = 1.0, 4.0
CODE = 1.0  # fetching an instruction once, which also stands for the time to compile it

OVERLAP = 0.15  # the share of the lesser costs that the greatest does not hide
LARGEST_BODY = 400  # instructions
MOST_REMAINDERS = 2  # each axis that a tile does not divide doubles the code
# A row that is far from the next takes an address register, a way of one cache set or, if it comes
# from memory, a prefetcher.
MOST_FAR_ROWS, MOST_STREAMS = 8, 4
CACHE_SET_BYTES, STREAM_BYTES = 4096, 1024
BRIEF = 16  # with fewer uses than this, an element's trip from memory is not hidden


@dataclass(frozen=True)
class Choice:
    tile: Tile
    cycles: float
    staged: frozenset[Storage] = frozenset()  # the operands to copy first
    staged_result: bool = False  # whether to compute into another layout, and copy from that


class Model:
    """Prices the tiles of one nest that have one vector index."""

    def __init__(self, profile: Profile, vector: str | None, lanes: int) -> None:
        self.profile, self.vector, self.lanes = profile, vector, lanes
        self.tuning, self.extents = profile.site.tuning, profile.extents
        accesses = profile.loads + profile.stores
        guessed = (name for name, axis in profile.nest.ranges.items() if is_open(axis.extent))
        self.risky = [name for name in guessed if all(a.stride(name) != 1 for a in accesses)]
        self.traffic = Traffic(profile, vector, lanes)
        self.regions = list(dict.fromkeys([profile.own, *(r for _, r in profile.reductions)]))
        self.arithmetic: dict[tuple[Region, frozenset[str]], float] = {}
        for item in profile.work:
            cost = item.cost * INSTRUCTION
            if isinstance(item.node, Constraint | IndexValue) and vector in item.names:
                cost = cost if self.traffic.is_patterned(item.node.index) else self.traffic.by_lane
            key = item.region, item.names
            self.arithmetic[key] = self.arithmetic.get(key, 0) + cost
        elements = sum(access.elements(self.extents) for access in profile.loads)
        self.in_l1 = elements * self.tuning.element_bytes <= self.tuning.target.l1_bytes
        # Registers for intermediate values, and for the constants of `exp` and the like.
        inner = sum(item.cost for item in profile.work if item.region != profile.own)
        self.spare = 2 * (inner > len(profile.reductions)) + 6 * any(
            w.cost > 10 for w in profile.work
        )
        # No tile does better than this.
        self.least = sum(n * self._runs(*key, self.extents) for key, n in self.arithmetic.items())
        self.row_limits = [limit for access in accesses for limit in self._row_limits(access)]

    def price(self, counts: Counts) -> Choice:
        registers = self._registers(counts)
        shapes = sum(self._has_rest(name, count) for name, count in counts.items())
        if shapes > MOST_REMAINDERS or not self.fits(counts):
            return Choice(Tile(), inf)
        arithmetic, loading, lines = (dict.fromkeys(self.regions, 0.0) for _ in range(3))
        staged, total, body = set(), 0.0, 0.0
        for (region, names), cost in self.arithmetic.items():
            arithmetic[region] += cost * self._runs(region, names, counts)
            body += cost / INSTRUCTION * prod(registers.get(name, 1) for name in names)
        for route in self.traffic.loads:
            access = route.access
            loads, distinct = (
                self._runs(access.region, access.names, counts),
                self._distinct(access, counts),
            )
            each = self.traffic.load_cycles(route, counts) * (1 if access.padded else distinct)
            is_staged = loads * each > loads * distinct * route.staged + route.staging
            if is_staged:
                staged.add(storage(access.read.tensor))
                each, total = distinct * route.staged, total + route.staging
            loading[access.region] += loads * each
            lines[access.region] += 0 if self.in_l1 else self._lines(access, counts, is_staged)
            body += prod(registers.get(name, 1) for name in access.names) * (4 if each > 2 else 1)
        if body > LARGEST_BODY and prod(registers.values()) > self.traffic.period:
            return Choice(Tile(), inf)
        for region in self.regions:
            parts = arithmetic[region], loading[region], lines[region] * LINE_FROM_L2
            total += max(*parts, self._latency(region, counts)) + OVERLAP * (
                sum(parts) - max(parts)
            )
            total += self._loop_overhead(region, counts)
        finishing, staged_result = self._finishing(counts)
        total = (total + finishing) * (1 + 0.01 * shapes + body * 1e-4) + CODE * body * 2**shapes
        # An outer axis whose extent is a guess, such as a batch, may turn out shorter than a tile.
        total *= 1 + sum(counts.get(name, 0) / self.extents[name] for name in self.risky)
        tile = Tile(dict(counts), self.vector, self.lanes)
        return Choice(tile, total * self.tuning.noise(), frozenset(staged), staged_result)

    def _runs(self, region: Region, names: frozenset[str], counts: Counts) -> int:
        """How often something runs: once a register along its `names`, and else once a tile."""
        times = 1
        for name in region:
            register = self.lanes if name == self.vector else 1
            times *= -(-self.extents[name] // (register if name in names else counts.get(name, 1)))
        return times

    def _distinct(self, access: Access, counts: Counts) -> float:
        """The share of a tile's loads that are distinct: `X[p+r]` repeats itself."""
        share = 1.0
        for dimension in access.dimensions:
            if len(dimension.slopes) > 1 and self.vector not in dimension.slopes:
                share *= dimension.width(counts) / prod(counts.get(n, 1) for n in dimension.slopes)
        return share

    def _lines(self, access: Access, counts: Counts, staged: bool) -> float:
        """The cache lines that the tiles fetch, if the first cache keeps none from tile to tile."""
        own, run = self.profile.own, CACHE_LINE / self.tuning.element_bytes
        box = {n: counts.get(n, 1) if n in own else self.extents[n] for n in access.region}
        if not staged and self.vector in access.names:
            run = min(run, access.run(box))
        return self._runs(own, frozenset(), counts) * access.elements(box) / run

    def _latency(self, region: Region, counts: Counts) -> float:
        """Each term that one accumulator takes waits for the one before."""
        summed = [name for name in region if name not in (*self.profile.own, self.vector)]
        chain = prod(counts.get(name, 1) for name in summed)
        trips = self._runs(region, frozenset(), counts)
        terms = chain * trips / self._runs(self.profile.own, frozenset(), counts)
        return LATENCY * chain * trips if terms > 16 else 0  # short chains overlap one another

    def _loop_overhead(self, region: Region, counts: Counts) -> float:
        looping = [name for name in region if counts.get(name, 1) < self.extents[name]]
        if not looping or region is not self.profile.own and looping[-1] in self.profile.own:
            return 0
        inner = (
            self.vector if self.vector in looping and region is self.profile.own else looping[-1]
        )
        each = LOOP + LOOP_ENTRY * counts.get(inner, 1) / self.extents[inner]
        return (
            self._runs(region, frozenset(), counts)
            * each
            * (1 if region is self.profile.own else OVERLAP)
        )

    def _finishing(self, counts: Counts) -> tuple[float, bool]:
        """The cycles to fold and store the results, and whether that is through a stage."""
        profile, traffic = self.profile, self.traffic
        results = self._runs(profile.own, frozenset(profile.own), counts)
        each = STORE * len(profile.stores)
        if self.vector and self.vector not in profile.own:
            each += (FOLD + counts[self.vector] / self.lanes) * len(profile.reductions)
        direct = results * sum(traffic.store_cycles(route, counts) for route in traffic.scattered)
        staged = sum(traffic.result_cycles(route.access) for route in traffic.scattered)
        if not profile.can_stage_result(self.vector):
            staged = inf
        return results * each + min(direct, staged), staged < direct

    def _has_rest(self, name: str, count: int) -> bool:
        extents = possible_values(self.profile.nest.ranges[name].extent)
        return count > 1 and (extents is None or any(e % count and e > count for e in extents))

    def _registers(self, counts: Counts) -> Counts:
        return {n: ceil(c / self.lanes) if n == self.vector else c for n, c in counts.items()}

    def fits(self, counts: Counts) -> bool:
        """Whether the accumulators, and the operands that wait for another use, have registers."""
        profile, registers = self.profile, self._registers(counts)
        if not profile.reductions or prod(registers.values()) <= self.traffic.period:
            return prod(registers.values()) <= max(self.lanes, 8) * self.traffic.period
        if any(prod(registers.get(n, 1) for n in names) > most for names, most in self.row_limits):
            return False
        needed = self.spare
        for node, _ in profile.reductions:
            kept = [n for n in registers if n in node.free or n == self.vector not in profile.own]
            needed += prod(registers[name] for name in kept) * (2 if node.op in SEARCHES else 1)
        # Points come in this order. An operand waits from the first index that it lacks.
        order = sorted(registers, key=lambda name: (name not in profile.own, name == self.vector))
        order = [name for name in order if registers[name] > 1]
        for access in (access for access in profile.loads if access.region is not profile.own):
            first = next(
                (n for n, name in enumerate(order) if name not in access.names), len(order)
            )
            waiting = prod(registers[name] for name in order[first:] if name in access.names)
            if self._distinct(access, registers) < 1:
                waiting *= prod(registers[name] for name in order if name not in profile.own)
            needed += waiting
        return needed <= self.tuning.target.registers

    def _row_limits(self, access: Access) -> list[tuple[list[str], int]]:
        """Sets of indices that lead to far rows of the operand, each with the most rows to take."""
        profile, element = self.profile, self.tuning.element_bytes
        far, streams = [], []
        brief = profile.points(profile.summed) < BRIEF
        streamed = brief if access.region is profile.own else profile.uses(access) < BRIEF
        streamed = streamed and not access.padded  # its rows come from a stage
        large = prod(d.extent for d in access.dimensions) * element > self.tuning.target.l2_bytes
        for name in sorted(access.names - {self.vector}):
            axis = max(n for n, d in enumerate(access.dimensions) if name in d.slopes)
            known = all(extent.value is not None for extent in access.read.tensor.shape[axis + 1 :])
            stride = access.stride(name) * element
            if access.region is not profile.own and (not known or stride % CACHE_SET_BYTES == 0):
                far.append(name)
            if streamed and large and stride >= STREAM_BYTES and name in profile.own:
                streams.append(name)
        return [(far, MOST_FAR_ROWS), (streams, MOST_STREAMS)]
