"""Schedules one nest: its tile, then its blocks, then the stages that the tile wants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import axes_behind
from autograd_compiler.ir.expr import Expr, Read, Reduce
from autograd_compiler.ir.mutator import Mutator, Replace
from autograd_compiler.ir.node import walk
from autograd_compiler.schedule.blocking import Blocking, is_bare_reduction
from autograd_compiler.schedule.chains import CHAIN
from autograd_compiler.schedule.cost import Choice
from autograd_compiler.schedule.cutting import Cut, cut
from autograd_compiler.schedule.padding import SinkGuards, hoist_guards, pad_factors
from autograd_compiler.schedule.pieces import pieces, with_interior
from autograd_compiler.schedule.plan import (
    Branch,
    Nest,
    Step,
    Store,
    Tile,
    rewrite_nest,
)
from autograd_compiler.schedule.profile import Profile
from autograd_compiler.schedule.reindex import normalise, split_quotients, split_residues
from autograd_compiler.schedule.results import position, stage_result
from autograd_compiler.schedule.site import Site
from autograd_compiler.schedule.staging import ScheduleNest, stage_operands, with_far_operands
from autograd_compiler.schedule.tiling import choose_tile


def schedule_nest(site: Site, nest: Nest) -> None:
    nest = normalise(nest, site.ranges)
    extents = (axis.extent.value for axis in nest.axes)
    if nest.guard is ex.FALSE or any(extent is not None and extent <= 0 for extent in extents):
        return
    if parts := pieces(site, nest):
        schedule_nests(site, parts)
        return
    profile = Profile(nest, site)
    if profile.points(profile.summed) <= CHAIN:
        moved = rewrite_nest(nest, Replace({node: hoist_guards(node) for node in profile.main}))
    else:  # a long sum must be bare, to be cut into blocks
        moved = rewrite_nest(nest, SinkGuards())
    if moved.stores != nest.stores:
        nest, profile = moved, Profile(moved, site)
    forms = ((node, pad_factors(node, profile.ranges)) for node in profile.main)
    # A test of a scan's own tensor for finiteness could read steps that are not yet written.
    padded = {node: form for node, form in forms if form and not site.is_unfinished(form[1])}
    fast = rewrite_nest(nest, Replace({node: total for node, (total, _) in padded.items()}))
    exposed = [factor for _, factor in padded.values() if factor and site.tuning.dtype != "int"]
    if not exposed:
        _schedule(site, fast)
        return
    finite = ex.all_of(_is_finite(site, nest, factor) for factor in exposed)
    arm = Site(site.tuning, site)
    _schedule(arm, fast)
    site.tensors |= arm.tensors
    site.steps.append(Branch(finite, tuple(arm.steps), (nest,)))


def schedule_nests(
    site: Site, steps: Sequence[Step], schedule: ScheduleNest = schedule_nest
) -> None:
    for nest in steps:
        assert isinstance(nest, Nest)
        schedule(site, nest)


def _is_finite(site: Site, nest: Nest, factor: Expr) -> Expr:
    """Whether a factor is finite throughout the nest, which is found as seldom as it changes."""
    axes = list(axes_behind(factor.free, nest.ranges))
    (read,) = (node for node in walk(factor) if isinstance(node, Read))
    if not any(axis.free & nest.ranges.keys() for axis in axes):
        axes.sort(key=lambda axis: position(read, axis.name))
    poison = Reduce("sum", (*axes,), factor * 0.0) if axes else factor * 0.0  # 0, or else NaN
    while site.parent and not site.changes(poison):
        if any(axis.name in poison.free for axis in site.axes):
            break
        site = site.parent
    if (key := (poison, site.updates(poison))) not in site.staged:
        site.staged[key] = flag = site.temporary(read.tensor, "poison", ())
        _schedule(site, normalise(Nest((), (Store(flag[()], poison),)), site.ranges))
    return ex.apply("==", site.staged[key][()], 0.0)


def _schedule(site: Site, nest: Nest) -> None:
    dense, periods = split_residues(nest, site.ranges)
    profile = Profile(dense, site)
    choice = choose_tile(profile)
    if not periods and (split := split_quotients(nest, site.ranges)) is not nest:
        other = choose_tile(other_profile := Profile(split, site))
        if other.cycles < choice.cycles:
            nest, dense, profile, choice = split, split, other_profile, other
    choice = with_far_operands(profile, choice)
    profile = profile if dense is nest else Profile(nest, site)
    blocking = Blocking(profile, choice, periods)
    sizes, chunks = blocking.cut_sizes, blocking.chunks()
    kept = [name for name in blocking.kept if name in sizes]
    reduced = [name for name in blocking.reduced if name in sizes]
    adds_blocks = any(name in profile.summed for name in reduced)

    def in_blocks(site: Site, nest: Nest, names: list[str], inside: ScheduleNest) -> None:
        names = sorted(names, key=blocking.unevenness)
        cuts = [Cut({nest: n}, nest.ranges[n].stop, sizes[n], chunks.get(n, 1)) for n in names]
        parallel = blocking.parallel if any(n in kept or n in chunks for n in names) else 0
        cut(site, [nest], cuts, parallel, partial(schedule_nests, schedule=inside), schedule_nests)

    def with_result(site: Site, nest: Nest, names: list[str]) -> None:
        """Does the work in blocks along `names`, into a stage if it needs one."""
        finishes: list[Nest] = []
        if choice.staged_result or adds_blocks and not is_bare_reduction(profile):
            last = choice.tile.vector
            period = periods.get(last or "", 1)
            starts, nest, *finishes = stage_result(site, nest, profile.summed, last, period)
            schedule_nests(site, starts)
        in_blocks(site, nest, names, partial(_finish, choice=choice))
        schedule_nests(site, finishes)

    if chunks:
        with_result(site, nest, kept + reduced)
    else:
        in_blocks(site, nest, kept, partial(with_result, names=reduced))


def _finish(site: Site, nest: Nest, choice: Choice) -> None:
    nest, _ = split_residues(nest, site.ranges)
    if any(choice.tile.vector in axis.free for axis in nest.ranges.values()):
        choice = choose_tile(Profile(nest, site))  # a block's phases may differ in length
    nest = stage_operands(site, nest, choice, schedule_nest) if choice.staged else nest
    tile = choice.tile
    if tile.vector not in nest.ranges:
        tile = Tile(tile.counts)
    nest = rewrite_nest(nest, _VectorInnermost(tile.vector))
    axes = tuple(sorted(nest.axes, key=lambda axis: axis.name == tile.vector))
    counts = {name: count for name, count in tile.counts.items() if name in nest.ranges}
    if any((nest.ranges[name].extent % count).value != 0 for name, count in counts.items()):
        site.tuning.techniques.add("remainder tile")
    nest = replace(nest, axes=axes, tile=replace(tile, counts=counts))
    site.steps.append(with_interior(site, nest))


class _VectorInnermost(Mutator):
    def __init__(self, vector: str | None) -> None:
        super().__init__()
        self.vector = vector

    def rewrite_expr(self, node: Expr) -> Expr:
        node = super().rewrite_expr(node)
        if isinstance(node, Reduce):
            axes = sorted(node.axes, key=lambda axis: axis.name == self.vector)
            return Reduce(node.op, tuple(axes), node.body)
        return node
