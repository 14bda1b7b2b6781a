"""From the plain schedule to a fast one: merge siblings, fuse groups, then schedule each nest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random

from autograd_compiler.ir.points import sizes_in
from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.passes.cost import Model
from autograd_compiler.schedule.blocking import is_bare_reduction
from autograd_compiler.schedule.cutting import cut
from autograd_compiler.schedule.fusion import Fusion, Group
from autograd_compiler.schedule.narrow import narrow_positions
from autograd_compiler.schedule.plan import (
    Loop,
    Nest,
    Schedule,
    Step,
    Storage,
    map_nests,
    nests,
    storage,
    touched,
    written,
)
from autograd_compiler.schedule.profile import Profile, colliding
from autograd_compiler.schedule.results import stage_result
from autograd_compiler.schedule.siblings import merge_siblings
from autograd_compiler.schedule.single import schedule_nests
from autograd_compiler.schedule.site import Site, Tuning
from autograd_compiler.schedule.streaming import align_stores, streamed_results
from autograd_compiler.schedule.tiling import choose_tile
from autograd_compiler.schedule.time_major import put_time_first

# By rank: the first axis, those between, and the last. The highest stands for any above it.
TYPICAL_EXTENTS = {1: (0, 0, 1 << 20), 2: (1024, 0, 1024), 3: (8, 128, 128), 4: (8, 32, 64)}
TYPICAL_TAPS = 3


def tuned_schedule(plain: Schedule, program: Program, options: Options) -> Schedule:
    plain = put_time_first(narrow_positions(plain), program.outputs)
    random = None if options.seed is None else Random(options.seed)
    sizes = _typical_sizes(program, plain) | dict(options.estimates)
    vast = map(storage, filter(Model(program, options.estimates).is_vast, plain.tensors))
    tuning = Tuning(options.target, options.dtype, sizes, frozenset(vast), random)
    site = Site(tuning)
    site.tensors = {storage(tensor): tensor for tensor in plain.tensors}
    _schedule(site, merge_siblings([new for s in plain.steps for new in _lay_out(site, s)]))
    streamed = streamed_results(site.steps, program, tuning)
    techniques = plain.techniques.union(tuning.techniques, ["streaming"] if streamed else [])
    steps = (map_nests(step, partial(align_stores, streamed=streamed)) for step in site.steps)
    return Schedule((*steps,), (*site.tensors.values(),), techniques, streamed)


def _lay_out(site: Site, step: Step) -> list[Step]:
    """Stages a scatter's result before fusion, which would make that a copy for every block."""
    if isinstance(step, Nest) and colliding(step):
        choice = choose_tile(Profile(step, site))
        if choice.staged_result:
            starts, work, finish = stage_result(site, step, (), choice.tile.vector)
            return [*starts, work, finish]
    return [step]


def _schedule(site: Site, steps: Sequence[Step]) -> None:
    users = Counter(key for step in steps for key in touched(step))
    for group in Fusion(site, steps).groups(steps):
        first = group.steps[0]
        if group.cuts:
            inside = Counter(key for step in group.steps for key in touched(step))
            _fuse(site, group, {key for key, count in inside.items() if count == users[key]})
        elif isinstance(first, Loop):
            with site.loop(first.axes, written(first)) as body:
                body.scanned = body.written
                _schedule(body, first.steps)
        else:
            schedule_nests(site, [first])


def _fuse(site: Site, group: Group, local: set[Storage]) -> None:
    site.tuning.techniques.add("fusion")
    steps, cuts, finishes = list(group.steps), group.cuts, []
    for n, nest in enumerate(steps):
        if not isinstance(nest, Nest):
            continue
        profile = Profile(nest, site)
        # Blocks can add only into a bare reduction. What uses it waits until after the group.
        if any(c.indices[nest] in profile.summed for c in cuts) and not is_bare_reduction(profile):
            _, work, finish = stage_result(site, nest, profile.summed)
            steps[n], local = work, local - touched(finish)
            finishes.append(finish)
            cuts = [replace(c, indices={**c.indices, work: c.indices[nest]}) for c in cuts]
    cut(site, steps, cuts, group.parallel, _schedule, schedule_nests, local)
    schedule_nests(site, finishes)


def _typical_sizes(program: Program, plain: Schedule) -> dict[str, int]:
    """A guess at each run-time size, from the axes that it measures.

    It leans to a long last axis, since running along that one is never far wrong.
    """
    sizes = dict.fromkeys(program.sizes, 1)
    for rank, (first, middle, last) in TYPICAL_EXTENTS.items():  # the highest rank decides
        guesses: dict[str, int] = {}
        for shape in (t.shape for t in program.tensors if min(len(t.shape), 4) == rank):
            for axis, extent in enumerate(shape):
                guess = last if axis == len(shape) - 1 else middle if axis else first
                guesses |= {name: max(guess, guesses.get(name, 0)) for name in sizes_in(extent)}
        sizes |= guesses
    for nest in nests(plain.steps):
        for read in nest.reads:
            for subscript, extent in zip(read.subscripts, read.tensor.shape, strict=True):
                window = subscript.free & nest.ranges.keys()
                for name in window if len(window) > 1 else ():
                    taps = set(sizes_in(nest.ranges[name].stop))
                    if len(taps) == 1 and taps.isdisjoint(sizes_in(extent)):
                        sizes[taps.pop()] = TYPICAL_TAPS
    return sizes
