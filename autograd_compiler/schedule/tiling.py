"""Chooses a nest's register tile: the vector index, and how far to unroll which others."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil, inf

from autograd_compiler.ir.expr import Reduce
from autograd_compiler.schedule.cost import Choice, Model
from autograd_compiler.schedule.facts import LONGEST_SEARCH, SEARCHES
from autograd_compiler.schedule.plan import Tile
from autograd_compiler.schedule.profile import Profile

NARROWEST_BYTES = 16
FEW_TERMS = 4  # an axis this short is always unrolled, if it is not a main reduction's
MOST_TAPS = 9  # a main reduction's axis this short may be
MOST_MOVES = 3
CLOSE = 1.05  # to the arithmetic's own time, which no tile can beat


def choose_tile(profile: Profile) -> Choice:
    models = [Model(profile, name, _lanes(profile, name)) for name in _vector_indices(profile)]
    best = Choice(Tile(), inf)
    for model in sorted([*models, Model(profile, None, 1)], key=lambda model: model.least):
        if model.least < best.cycles or profile.site.tuning.random:
            best = min(best, *(_climb(model, start) for start in _starts(model)), key=_cycles)
    return best


def _cycles(choice: Choice) -> float:
    return choice.cycles


def _vector_indices(profile: Profile) -> Iterator[str]:
    nest = profile.nest
    searches = [node for node, _ in profile.reductions if node.op in SEARCHES]
    if any(profile.extents[node.axes[0].name] >= LONGEST_SEARCH for node in searches):
        return
    # The only integers that a vector holds exactly are a search's positions.
    exact = all(isinstance(s.value, Reduce) or not s.target.tensor.integer for s in nest.stores)
    for name in (*reversed(profile.own if exact else ()), *reversed(profile.summed)):
        if profile.extents[name] > 1 and name not in profile.bounding | nest.guard.free:
            yield name


def _lanes(profile: Profile, name: str) -> int:
    """The widest vector, unless a narrower one holds the whole axis."""
    tuning, extent = profile.site.tuning, profile.nest.ranges[name].extent.value
    lanes = tuning.lanes
    while extent and lanes >= 2 * extent and lanes * tuning.element_bytes > NARROWEST_BYTES:
        lanes //= 2
    return lanes


def _starts(model: Model) -> Iterator[dict[str, int]]:
    """The numbers of vectors to try."""
    if model.vector is None:
        yield {}
        return
    unit = model.lanes * model.traffic.period
    whole = ceil(model.extents[model.vector] / unit)
    for n in sorted({1, 2, 3, 4, whole}):
        if n <= whole and (n == 1 or n * model.traffic.period <= 8):
            yield {model.vector: n * unit}


def _climb(model: Model, start: dict[str, int]) -> Choice:
    """Unrolls whichever index gains most, until none does."""
    profile = model.profile
    minor = (name for name in profile.extents if name not in profile.own + profile.summed)
    short = {n: profile.extents[n] for n in minor if _is_short(profile, n, FEW_TERMS)}
    best = model.price(start | short)
    best = best if best.cycles < inf else model.price(start)
    for _ in range(MOST_MOVES if best.cycles < inf else 0):
        if best.cycles < CLOSE * model.least and not model.tuning.random:
            break
        moves = (dict(best.tile.counts) | move for move in _moves(model, best.tile))
        better = min(map(model.price, moves), key=_cycles, default=best)
        if better.cycles >= best.cycles:
            break
        best = better
    return best


def _moves(model: Model, tile: Tile) -> Iterator[dict[str, int]]:
    profile, extents = model.profile, model.extents
    taken = {*tile.counts, *profile.colliding, *profile.nest.guard.free}
    names = [n for n in profile.own + profile.summed if n not in taken and extents[n] > 1]
    names = [
        name for name in names if name not in profile.bounding or _is_triangular(profile, name)
    ]
    taps = [n for n in names if n in profile.summed and _is_short(profile, n, MOST_TAPS)]
    yield from ({tap: extents[tap]} for tap in taps)
    for route in model.traffic.loads + model.traffic.scattered:
        if route.neighbour in names:
            yield {route.neighbour: min(extents[route.neighbour], route.stride or model.lanes)}
    for name in (name for name in names if name in profile.own):
        # A window pays only when both of its indices are unrolled, so they move together.
        beside = (d.slopes for a in profile.loads for d in a.dimensions if name in d.slopes)
        window = sorted({tap for slopes in beside for tap in taps if tap in slopes})
        counts = _counts(model, name)
        fitting = [n for n in counts if model.fits({**tile.counts, name: n})]
        for count in fitting if len(fitting) <= 4 else fitting[:1] + fitting[-4:]:
            yield {name: count}
            yield from ({name: count, tap: extents[tap]} for tap in window)


def _counts(model: Model, name: str) -> list[int]:
    profile, extent = model.profile, model.extents[name]
    if profile.reductions:
        fitting = range(2, min(extent, model.tuning.target.registers - 2) + 1)
        return [n for n in fitting if extent % n == 0 or n in (2, 3, 4, 5, 6, 8, 12)]
    # With nothing to accumulate, more rows are only more streams, unless they share costly work.
    shared = sum(item.cost for item in profile.work if name not in item.names and item.names)
    return [n for n in (2, 4) if n <= extent and shared > 5]


def _is_short(profile: Profile, name: str, most: int) -> bool:
    extent = profile.nest.ranges[name].extent.value
    return extent is not None and extent <= most and name not in profile.bounding


def _is_triangular(profile: Profile, name: str) -> bool:
    """Whether the index only shifts the ends of reductions, as in `sum[j in 0:i+1]`."""
    moved = [axis for axis in profile.nest.ranges.values() if name in axis.free]
    ends = (end for axis in moved for end in (axis.start, axis.stop) if name in end.free)
    return all(axis.name not in profile.own for axis in moved) and all(
        end.coefficient(name) for end in ends
    )
