"""Seams: an index along which several nests can legally be run a block at a time, together.

That is so if each tensor that one of them writes has the index bare on one axis, in every access,
or else is reduced over it and left alone until all the blocks are done.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_compiler.ir.expr import Read
from autograd_compiler.ir.index import Index
from autograd_compiler.schedule.cutting import reduces_over
from autograd_compiler.schedule.facts import can_cut
from autograd_compiler.schedule.plan import Nest, Storage, storage, touched, written


@dataclass(frozen=True)
class Seam:
    extent: Index
    indices: dict[Nest, str] = field(default_factory=dict)  # what each member calls it
    axes: dict[Storage, int] = field(default_factory=dict)  # where it subscripts each tensor
    aligned: frozenset[Storage] = frozenset()  # written a block at a time
    unaligned: frozenset[Storage] = frozenset()  # accessed in some other way
    unfinished: frozenset[Storage] = frozenset()  # reduced over it

    def index_in(self, nest: Nest) -> str | None:
        """The nest's name for the index, going by a tensor that it shares with a member."""
        shared = (
            access.subscripts[self.axes[storage(access.tensor)]].bare
            for access in (*nest.reads, *nest.writes)
            if storage(access.tensor) in self.axes
        )
        return next((name for name in shared if name in nest.ranges), None)

    def through(self, nest: Nest, name: str) -> Seam | None:
        """This seam with one more member, if that is legal."""
        axis, results = nest.ranges[name], written(nest)
        if not can_cut(axis) or axis.stop is not self.extent:
            return None
        if axis.free & nest.ranges.keys() or any(name in other.free for other in nest.axes):
            return None
        reduces = reduces_over(nest, name)
        if touched(nest) & self.unfinished or reduces and results & (self.aligned | self.unaligned):
            return None
        axes, unaligned = dict(self.axes), set(self.unaligned)
        for access in nest.reads if reduces else nest.reads + nest.writes:
            key, place = storage(access.tensor), _bare_axis(access, name)
            if place is None or axes.setdefault(key, place) != place:
                unaligned.add(key)
        aligned = self.aligned if reduces else self.aligned | results
        unfinished = self.unfinished | results if reduces else self.unfinished
        if aligned & unaligned:
            return None
        indices = self.indices | {nest: name}
        return Seam(self.extent, indices, axes, aligned, frozenset(unaligned), unfinished)


def _bare_axis(access: Read, name: str) -> int | None:
    return next((n for n, index in enumerate(access.subscripts) if index.bare == name), None)
