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
FEW_TERMS = 4  # a reduction's axis this short is always unrolled, if it is not the main one
MOST_TAPS = 9
MOST_UNROLLED = 3


def choose_tile(profile: Profile) -> Choice:
    models = [Model(profile, name, _lanes(profile, name)) for name in _vector_indices(profile)]
    best = Choice(Tile(), inf)
    for model in sorted([*models, Model(profile, None, 1)], key=Model.least):
        if model.least() < best.cycles or profile.site.tuning.random:
            best = min(best, *_climbs(model), key=lambda choice: choice.cycles)
    return best


def _vector_indices(profile: Profile) -> Iterator[str]:
    nest = profile.nest
    searches = [node for node, _ in profile.reductions if node.op in SEARCHES]
    if any(profile.extents[node.axes[0].name] >= LONGEST_SEARCH for node in searches):
        return
    positions = all(
        isinstance(store.value, Reduce) or not store.target.tensor.integer for store in nest.stores
    )
    for name in (*reversed(profile.own if positions else ()), *reversed(profile.summed)):
        if profile.extents[name] > 1 and name not in profile.bounding | nest.guard.free:
            yield name


def _lanes(profile: Profile, name: str) -> int:
    """The widest vector, unless a narrower one holds the whole axis."""
    tuning = profile.site.tuning
    lanes, known = tuning.lanes, not profile.nest.ranges[name].extent.terms
    while (
        known
        and lanes >= 2 * profile.extents[name]
        and lanes * tuning.element_bytes > NARROWEST_BYTES
    ):
        lanes //= 2
    return lanes


def _climbs(model: Model) -> Iterator[Choice]:
    """For each number of vectors, unrolls whichever index gains most, until none does."""
    profile, vector = model.profile, model.vector
    short = {
        name: extent
        for name, extent in profile.extents.items()
        if name not in profile.own + profile.summed
        and extent <= FEW_TERMS
        and _is_fixed(profile, name)
    }
    starts: list[dict[str, int]] = [{}]
    if vector:
        most = ceil(profile.extents[vector] / model.lanes)
        widths = {1, 2, 3, 4, most} if profile.reductions else {1, 2}
        starts = [{vector: n * model.lanes} for n in sorted(widths) if n <= min(most, 8)]
    for start in starts:
        best = model.price(start | short)
        best = best if best.cycles < inf else model.price(start)
        for _ in range(MOST_UNROLLED if best.cycles < inf else 0):
            counts = best.tile.counts
            better = min(
                map(model.price, _moves(model, dict(counts))), key=lambda c: c.cycles, default=best
            )
            if better.cycles >= best.cycles:
                break
            best = better
        yield best


def _moves(model: Model, counts: dict[str, int]) -> Iterator[dict[str, int]]:
    profile = model.profile
    if profile.colliding:
        return
    open_names = [
        name
        for name in profile.own + profile.summed
        if name not in counts
        and profile.extents[name] > 1
        and name not in profile.bounding | profile.nest.guard.free
    ]
    across = {load.across for load in model.loads}
    taps = [
        n
        for n in open_names
        if n in profile.summed and profile.extents[n] <= MOST_TAPS and _is_fixed(profile, n)
    ]
    for name in open_names:
        extent = profile.extents[name]
        if name in across:
            yield counts | {name: min(extent, model.lanes)}
        if name in taps:
            yield counts | {name: extent}
        costly = any(
            item.cost > 3 and name not in item.names and model.vector in item.names
            for item in profile.work
        )
        if name in profile.own and (profile.reductions or costly):
            # A window pays only when both of its indices are unrolled, so they move together.
            window = [
                t
                for t in taps
                if any(
                    name in d.slopes and t in d.slopes for a in profile.loads for d in a.dimensions
                )
            ]
            for count in _counts(extent, bool(profile.reductions), model.tuning.target.registers):
                yield counts | {name: count}
                yield from (counts | {name: count, tap: profile.extents[tap]} for tap in window)


def _counts(extent: int, reduces: bool, registers: int) -> list[int]:
    if not reduces:
        return [n for n in (2, 4) if n <= extent]
    fitting = range(2, min(extent, registers - 2) + 1)
    return [n for n in fitting if extent % n == 0 or n in (2, 3, 4, 5, 6, 8, 12)]


def _is_fixed(profile: Profile, name: str) -> bool:
    return profile.nest.ranges[name].extent.value is not None and name not in profile.bounding
