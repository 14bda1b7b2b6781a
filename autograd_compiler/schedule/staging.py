"""Stages an operand: copies the box that a nest reads into a better layout, before the nest.

One copy serves three ends. It puts the vector index last (a transpose), fills in what a guard rules
out (padding), and lays a tile's share of each row end to end, in panels (packing).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import lcm, prod

from autograd_compiler.ir.bounds import Ranges, Tighten, axes_behind, bound
from autograd_compiler.ir.expr import TRUE, Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import ONE, ZERO, Index, constant, maximum, minimum, var
from autograd_compiler.ir.mutator import Replace
from autograd_compiler.schedule.cost import Choice
from autograd_compiler.schedule.facts import is_regular, is_safe
from autograd_compiler.schedule.padding import Padded, as_padded
from autograd_compiler.schedule.plan import Nest, Store, Tile, fill, rewrite_nest, storage
from autograd_compiler.schedule.profile import Access, Profile
from autograd_compiler.schedule.site import Site
from autograd_compiler.schedule.traffic import can_stage

ScheduleNest = Callable[[Site, Nest], None]

PACKING_USES = 48  # how often each element must be used to repay a copy that only packs
FAR_BYTES = 512
NARROWEST_PANEL = 8
SPARSEST = 16  # the most elements that a copy may hold for each one that is read


@dataclass(frozen=True)
class _Side:
    """One side of the box."""

    first: Index  # the subscript at its low end
    width: Index
    start: Index  # the part that comes from the operand, counted from `first`
    stop: Index


@dataclass(frozen=True)
class _Layout:
    sides: tuple[_Side, ...]  # one for each axis of the operand
    order: tuple[int, ...]  # the axes that the copy keeps, outermost first
    unit: int  # the last is rounded up to a multiple of this
    in_panels: bool  # and, if so, cut into panels of that width, which go outermost

    def arrange(self, entries: Sequence[Index], panel: Index) -> list[Index]:
        return [panel] * self.in_panels + [entries[axis] for axis in self.order]

    def shape(self) -> list[Index]:
        widths = [side.width for side in self.sides]
        units = (widths[self.order[-1]] + self.unit - 1) // self.unit
        widths[self.order[-1]] = constant(self.unit) if self.in_panels else units * self.unit
        return self.arrange(widths, units)

    def place(self, read: Read) -> list[Index]:
        """Where an element of the operand is in the copy."""
        at = [s - side.first for s, side in zip(read.subscripts, self.sides, strict=True)]
        panel = ZERO
        if self.in_panels:
            panel, at[self.order[-1]] = divmod(at[self.order[-1]], self.unit)
        return self.arrange(at, panel)

    def copy(self, source: Tensor, stage: Tensor) -> Nest:
        axes = [Axis(f"x'{n}", side.start, side.stop) for n, side in enumerate(self.sides)]
        at = [var(axis.name) for axis in axes]
        subscripts = [side.first + index for side, index in zip(self.sides, at, strict=True)]
        panels, last = Axis("x'panel", ZERO, stage.shape[0]), self.order[-1]
        if self.in_panels:
            before, row = var(panels.name) * self.unit, axes[last]
            start = ZERO if row.start is ZERO else maximum(row.start - before, 0)
            axes[last] = Axis(row.name, start, minimum(row.stop - before, self.unit))
            subscripts[last] += before
        flat = [axis for n, axis in enumerate(axes) if n not in self.order]
        loops = *flat, *[panels] * self.in_panels, *(axes[n] for n in self.order)
        return Nest(loops, (Store(stage[self.arrange(at, var(panels.name))], source[subscripts]),))


def with_far_operands(profile: Profile, choice: Choice) -> Choice:
    """Stages the operands whose rows are so far apart that caches and prefetchers lose them."""
    tuning, staged = profile.site.tuning, set(choice.staged)
    for access in profile.loads:
        walked = [name for name in profile.summed if name in access.names]
        if not walked or choice.tile.vector in walked or not _panel_index(access, choice.tile, -1):
            continue
        stride = min(map(access.stride, walked)) * tuning.element_bytes
        share = access.run(choice.tile.counts) * tuning.element_bytes
        far = stride >= max(FAR_BYTES, 4 * share)
        long = stride * profile.points(walked) > 4 * tuning.target.l1_bytes
        if far and long and profile.uses(access) >= PACKING_USES or tuning.noise() > 4:
            staged.add(storage(access.read.tensor))
    return replace(choice, staged=frozenset(staged))


def stage_operands(site: Site, nest: Nest, choice: Choice, schedule: ScheduleNest) -> Nest:
    """Adds the chosen copies to the schedule, and gives the nest that reads them."""
    profile, copies, in_range = Profile(nest, site), dict[Expr, Expr](), set[Read]()
    for access in profile.loads:
        wanted = storage(access.read.tensor) in choice.staged
        wanted = wanted and can_stage(access, choice.tile.vector, profile)
        if copy := _stage(profile, access, choice.tile, schedule) if wanted else None:
            copies[access.padded.node if access.padded else access.read] = copy
            if access.guards and is_safe(access.read, profile.ranges):
                in_range.add(copy)
    return replace(rewrite_nest(nest, Replace(copies)), in_range=frozenset(in_range))


def _stage(profile: Profile, access: Access, tile: Tile, schedule: ScheduleNest) -> Read | None:
    source = access.read.tensor
    for home in _homes(profile, access):
        inner = {name: axis for name, axis in profile.ranges.items() if name not in home.ranges}
        padded = access.padded and as_padded(access.padded.node, inner)
        sides = [
            _side(access.read, n, padded, inner, home.ranges) for n in range(len(source.shape))
        ]
        if not all(sides) or access.padded and not padded:
            continue
        layout = _lay_out(profile, access, tile, [side for side in sides if side])
        if layout is None:
            return None
        if _is_sparse(profile, access.read, layout, inner):
            continue
        key = source, home.updates(source), layout, padded and (padded.fill, padded.condition)
        if key not in home.staged:
            home.tuning.techniques.add("packing")
            home.staged[key] = stage = home.temporary(source, "staged", layout.shape())
            if padded:
                schedule(home, fill(stage, padded.fill))
            schedule(
                home,
                replace(layout.copy(source, stage), guard=padded.condition if padded else TRUE),
            )
        return home.staged[key][layout.place(access.read)]
    return None


def _is_sparse(profile: Profile, read: Read, layout: _Layout, inner: Ranges) -> bool:
    """Whether the box is mostly gaps, as it is for three taps of `pad(X[i + 1000000*r], 0)`."""
    box = prod(profile.estimate(side.width) for side in layout.sides)
    points = prod(profile.estimate(axis.extent) for axis in axes_behind(read.free, inner))
    return box > SPARSEST * points


def _homes(profile: Profile, access: Access) -> list[Site]:
    """Where the copy may go, best first: outside every loop that would only repeat it.

    Copying a large operand twice in the cache beats copying it once through memory.
    """
    tuning = profile.site.tuning
    size = prod(map(profile.estimate, access.read.tensor.shape)) * tuning.element_bytes
    homes, repeats = [profile.site], 1
    for outside, trips in profile.idle_loops(access):
        repeats *= trips
        if repeats > 2 or size <= tuning.target.l2_bytes / 2:
            homes.insert(0, outside)
    return homes


def _side(
    read: Read, axis: int, padded: Padded | None, inner: Ranges, outer: Ranges
) -> _Side | None:
    subscript, extent = read.subscripts[axis], read.tensor.shape[axis]
    whole = _Side(ZERO, extent, ZERO, extent)
    if not is_regular(subscript):
        return None if extent is ONE else whole  # the copy would drop that axis, and its check
    first, last = bound(subscript, inner, upper=False), bound(subscript, inner, upper=True)
    if first is None or last is None:
        return None
    tighten = Tighten(outer).index
    first, last = tighten(first), tighten(last)
    if not (padded or first.free or last.free):  # what is outside the operand is never read
        first, last = tighten(maximum(first, 0)), tighten(minimum(last, extent - 1))
    width = bound(last - first + 1, outer, upper=True)
    if width and not is_regular(width):  # the workspace is laid out before any data is read
        return None if padded else whole
    starts = [ZERO, *(limit for n, limit in (padded.starts if padded else ()) if n == axis)]
    stops = [extent, *(limit for n, limit in (padded.stops if padded else ()) if n == axis)]
    start = reduce(maximum, (limit - first for limit in starts), ZERO)
    stop = reduce(minimum, (limit - first for limit in stops), last - first + 1)
    return _Side(first, *map(tighten, (maximum(width, 0), start, stop))) if width else None


def _lay_out(profile: Profile, access: Access, tile: Tile, sides: list[_Side]) -> _Layout | None:
    subscripts, lanes = access.read.subscripts, profile.site.tuning.lanes
    order = [axis for axis, side in enumerate(sides) if side.width is not ONE]
    order.sort(key=lambda axis: tile.vector in subscripts[axis].free)
    if not order:
        return None
    width = profile.estimate(sides[order[-1]].width)
    if not access.padded and len(order) > 1 and (name := _panel_index(access, tile, order[-1])):
        panel = lcm(tile.count(name), 1 if name == tile.vector else min(lanes, NARROWEST_PANEL))
        if width >= 2 * panel:
            return _Layout((*sides,), (*order,), panel, True)
    aligned = tile.vector in subscripts[order[-1]].free and width > lanes
    return _Layout((*sides,), (*order,), lanes if aligned else 1, False)


def _panel_index(access: Access, tile: Tile, axis: int) -> str | None:
    """The unrolled index that has the axis to itself, if there is one."""
    match list(access.dimensions[axis].slopes if access.dimensions else ()):
        case [name] if tile.count(name) > 1 and access.read.subscripts[axis].coefficient(name) == 1:
            return name
    return None
