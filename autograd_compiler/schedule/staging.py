"""Stages: copies in a better layout, of an operand before a nest or of its result after it.

One copy serves three ends. It puts the vector index last (a transpose), fills in what a guard rules
out (padding), and lays a tile's share of each row end to end (packing).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from math import lcm, prod

from autograd_compiler.ir.bounds import Ranges, Tighten, bound
from autograd_compiler.ir.expr import Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import ONE, ZERO, Index, constant, maximum, minimum, var
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.schedule.cost import Choice, can_stage
from autograd_compiler.schedule.padding import Padded, as_padded
from autograd_compiler.schedule.plan import Nest, Store, Tile, rewrite_nest, storage
from autograd_compiler.schedule.profile import Access, Profile
from autograd_compiler.schedule.site import Site

Schedule = Callable[[Site, Nest], None]

PACKING_USES = 48  # how often each element must be used to repay a copy that only packs
FAR_BYTES = 512


@dataclass(frozen=True)
class _Side:
    """One side of the box that a stage holds."""

    first: Index  # the subscript at its low end
    width: Index
    start: Index  # the part that comes from the operand, counted from `first`
    stop: Index


def far_operands(profile: Profile, choice: Choice) -> Choice:
    """Adds the operands whose rows are so far apart that caches and prefetchers would lose them."""
    tuning, staged = profile.site.tuning, set(choice.staged)
    for access in profile.loads:
        walked = [name for name in profile.summed if name in access.names]
        if not walked or choice.tile.vector in walked or not _panel_index(access, choice.tile):
            continue
        stride = min(map(access.stride, walked)) * tuning.element_bytes
        share = access.run(choice.tile.counts) * tuning.element_bytes
        spread = stride * profile.points(walked) > 4 * tuning.target.l1_bytes
        far = (
            stride >= max(FAR_BYTES, 4 * share) and spread and profile.uses(access) >= PACKING_USES
        )
        if (far or tuning.noise() > 4) and can_stage(access, choice.tile.vector, profile):
            staged.add(storage(access.read.tensor))
    return replace(choice, staged=frozenset(staged))


def stage_operands(site: Site, nest: Nest, choice: Choice, schedule: Schedule) -> Nest:
    """Adds the chosen copies to the schedule, and gives the nest that reads them."""
    profile, copies = Profile(nest, site), dict[Expr, Expr]()
    for access in profile.loads:
        wanted = storage(access.read.tensor) in choice.staged
        if wanted and can_stage(access, choice.tile.vector, profile):
            node = access.padded.node if access.padded else access.read
            copies[node] = _stage(profile, access, choice.tile, schedule) or node
    return rewrite_nest(nest, Replace(copies))


def _stage(profile: Profile, access: Access, tile: Tile, schedule: Schedule) -> Read | None:
    read = access.read
    for home in _homes(profile, access):
        inner = {name: axis for name, axis in profile.ranges.items() if name not in home.ranges}
        padded = as_padded(access.padded.node, inner) if access.padded else None
        sides = [_side(read, n, padded, inner, home.ranges) for n in range(len(read.subscripts))]
        if all(sides) and (padded is None) == (access.padded is None):
            break
    else:
        return None
    box = [side for side in sides if side]
    order = [n for n, side in enumerate(box) if side.width is not ONE]
    order.sort(key=lambda n: tile.vector in read.subscripts[n].free)
    if not order:
        return None
    places = [subscript - side.first for subscript, side in zip(read.subscripts, box, strict=True)]
    last, lanes = order[-1], home.tuning.lanes
    panel = 0
    if not padded and (name := _panel_index(access, tile, last)):
        panel = lcm(tile.count(name), 1 if name == tile.vector else min(lanes, 8))
        panel *= profile.estimate(box[last].width) >= 2 * panel and len(order) > 1

    def laid_out(entries: list[Index], row: tuple[Index, Index]) -> list[Index]:
        """The entries in the stage's order. `row` is the last side's, as panel and place in it."""
        return [*row[:1] * bool(panel), *(entries[n] for n in order[:-1]), row[1]]

    key = read.tensor, tuple(box), tuple(order), panel, padded and (padded.fill, padded.condition)
    if key not in home.staged:
        width = box[last].width
        unit = panel or (
            lanes
            if tile.vector in read.subscripts[last].free and profile.estimate(width) > lanes
            else 1
        )
        units = (width + unit - 1) // unit
        shape = laid_out(
            [side.width for side in box], (units, constant(panel) if panel else units * unit)
        )
        home.staged[key] = stage = home.temporary(read.tensor, "staged", shape)
        home.tuning.techniques.add("packing")
        axes = [Axis(f"x'{n}", side.start, side.stop) for n, side in enumerate(box)]
        at = [var(axis.name) for axis in axes]
        loops, row = (
            [axes[n] for n in range(len(box)) if n not in order] + [axes[n] for n in order],
            (ZERO, at[last]),
        )
        if panel:
            row = var("x'panel"), at[last]
            at[last] += row[0] * panel
            rest = Axis(
                axes[last].name,
                maximum(box[last].start - row[0] * panel, 0)
                if box[last].start is not ZERO
                else ZERO,
                minimum(box[last].stop - row[0] * panel, panel),
            )
            loops = [Axis("x'panel", ZERO, units), *loops[:-1], rest]
        source = read.tensor[(side.first + place for side, place in zip(box, at, strict=True))]
        copy = Nest(tuple(loops), (Store(stage[laid_out(at, row)], source),))
        if padded:
            schedule(home, fill(stage, padded.fill))
            copy = replace(copy, guard=padded.condition)
        schedule(home, copy)
    return home.staged[key][
        laid_out(places, divmod(places[last], panel) if panel else (ZERO, places[last]))
    ]


def _homes(profile: Profile, access: Access) -> list[Site]:
    """Where the copy may go, best first: outside every loop that would only repeat it.

    Copying a large operand twice in the cache beats copying it once through memory.
    """
    site, tensor = profile.site, access.read.tensor
    used = access.padded.node.free if access.padded else access.read.free
    size = prod(map(profile.estimate, tensor.shape)) * site.tuning.element_bytes
    homes, repeats = [site], 1
    while site.parent and not site.changes(tensor):
        idle = [profile.estimate(axis.extent) for axis in site.axes if axis.name not in used]
        repeats *= prod(idle)
        if idle and (repeats > 2 or size <= site.tuning.target.l2_bytes / 2):
            homes.insert(0, site.parent)
        site = site.parent
    return homes


def _side(
    read: Read, axis: int, padded: Padded | None, inner: Ranges, outer: Ranges
) -> _Side | None:
    subscript, extent = read.subscripts[axis], read.tensor.shape[axis]
    tighten = Tighten(outer)
    first, last = bound(subscript, inner, upper=False), bound(subscript, inner, upper=True)
    if first is None or last is None:
        return None
    first, last = tighten.index(first), tighten.index(last)
    starts, stops = [ZERO], [extent]
    if padded:
        starts += [start for n, start in padded.starts if n == axis]
        stops += [stop for n, stop in padded.stops if n == axis]
    if (
        len(starts) == len(stops) == 1
        and not (first.free or last.free)
        and not (padded and padded.condition.children)
    ):
        first, last = tighten.index(maximum(first, 0)), tighten.index(minimum(last, extent - 1))
    width = bound(last - first + 1, outer, upper=True)
    if width is None:
        return None
    start = reduce(maximum, (limit - first for limit in starts), ZERO)
    stop = reduce(minimum, (limit - first for limit in stops), last - first + 1)
    return _Side(first, tighten.index(maximum(width, 0)), tighten.index(start), tighten.index(stop))


def _panel_index(access: Access, tile: Tile, axis: int = -1) -> str | None:
    """The unrolled index that has the axis to itself, if there is one."""
    slopes = access.dimensions[axis].slopes if access.dimensions else {}
    return next(
        (
            n
            for n in slopes
            if len(slopes) == 1 == slopes[n]
            and tile.count(n) > 1
            and access.read.subscripts[axis].coefficient(n) == 1
        ),
        None,
    )


def fill(tensor: Tensor, value: Expr) -> Nest:
    axes = tuple(Axis(f"x'{n}", ZERO, extent) for n, extent in enumerate(tensor.shape))
    return Nest(axes, (Store(tensor[(var(axis.name) for axis in axes)], value),))


def stage_result(
    site: Site, nest: Nest, last: str | None = None, period: int = 1
) -> tuple[Nest, Nest]:
    """A nest that computes the main reductions into tensors of their own, and one that uses them.

    The index `last` is contiguous in those tensors, in steps of `period`.
    """
    places: list[tuple[Index, Index]] = []
    for axis in sorted(nest.axes, key=lambda axis: axis.name == last):
        index = var(axis.name)
        width = site.room(axis.stop, nest.axes)
        if axis.name == last and period > 1:
            places += [
                (index % period, constant(period)),
                (index // period, (width + period - 1) // period),
            ]
        else:
            places.append((index, width))
    totals: dict[Expr, Read] = {}
    for node in Profile(nest, site).main:
        tensor = site.temporary(
            nest.stores[0].target.tensor, node.op, (width for _, width in places)
        )
        totals[node] = tensor[(place for place, _ in places)]
    stores = tuple(Store(target, node) for node, target in totals.items())
    return replace(nest, stores=stores), replace(rewrite_nest(nest, Replace(totals)), comment="")
