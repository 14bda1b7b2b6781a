"""Cuts steps into blocks along their indices, and puts them in loops over the blocks.

Cache tiles, threads, split reductions and fusion are all this. A nest that reduces over a cut adds
each block into its target. If threads share that cut, they get *chunks* of blocks, each with a
partial result, and those are combined in order. The chunks depend on the sizes alone, so the bits
do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from autograd_compiler.ir.expr import Axis, Const, Reduce, Tensor
from autograd_compiler.ir.index import ONE, ZERO, Index, constant, minimum, var
from autograd_compiler.ir.ops import REDUCTIONS
from autograd_compiler.schedule.plan import (
    Nest,
    Place,
    Relayout,
    Step,
    Storage,
    Store,
    map_nests,
    nests,
    rewrite,
    storage,
    written,
)
from autograd_compiler.schedule.profile import colliding
from autograd_compiler.schedule.reindex import reindex, tighten
from autograd_compiler.schedule.results import cover, guard_over, position
from autograd_compiler.schedule.site import Site

Schedule = Callable[[Site, Sequence[Step]], None]


@dataclass(frozen=True)
class Cut:
    indices: Mapping[Nest, str]  # what each nest calls the index
    extent: Index
    size: int
    chunks: int = 1  # at most, if a nest reduces over it

    @property
    def blocks(self) -> Index:
        return (self.extent + self.size - 1) // self.size


def reduces_over(nest: Nest, name: str) -> bool:
    return name in colliding(nest) or all(axis.name != name for axis in nest.axes)


def cut(
    site: Site,
    steps: Sequence[Step],
    cuts: Sequence[Cut],
    parallel: int,
    inside: Schedule,
    around: Schedule,
    local: Iterable[Storage] = (),
) -> None:
    """`inside` schedules a block's steps, and `around` those that start and combine results.

    A nest reduces over all of the cuts that any nest does, or over none. The `local` tensors are
    used by these steps alone, and shrink to one block.
    """
    outer: list[Axis] = []
    serial: list[Axis] = []
    chunks: list[Axis] = []
    counters: list[Index] = []
    reduced = [any(reduces_over(*entry) for entry in c.indices.items()) for c in cuts]
    # The nest that adds up partial results sums over a former counter, which must not be hidden.
    inner = {name for nest in nests(steps) for name in nest.ranges}
    for each, is_reduced in zip(cuts, reduced, strict=True):
        index, taken = next(iter(each.indices.values())), inner | {a.name for a in outer + serial}
        block = Axis(site.counter(index, "block", taken), ZERO, each.blocks)
        counters.append(var(block.name))
        if is_reduced and each.chunks > 1:
            share = (each.blocks + each.chunks - 1) // each.chunks
            if share is not ONE:
                count = (
                    -(-each.blocks // share) if share.value else minimum(each.blocks, each.chunks)
                )
                chunk = Axis(site.counter(index, "chunk", taken), ZERO, count)
                first = var(chunk.name) * share
                serial.append(Axis(block.name, first, minimum(first + share, each.blocks)))
                block = chunk
            chunks.append(block)
        (serial if is_reduced and each.chunks == 1 else outer).append(block)

    ranges = site.ranges | {axis.name: axis for axis in outer + serial}

    def restrict(nest: Nest, named: Nest, only_outer: bool = False) -> Nest:
        for each, counter, is_reduced in zip(cuts, counters, reduced, strict=True):
            name = each.indices[named]
            if not (only_outer and is_reduced):
                extent = minimum(each.extent - counter * each.size, each.size)
                if each.size == 1:
                    nest = reindex(nest, {name: counter}, {name: ()})
                else:
                    start = counter * each.size
                    nest = reindex(
                        nest, {name: start + var(name)}, {name: [Axis(name, ZERO, extent)]}
                    )
        return tighten(nest, ranges)

    starts: list[Step] = []
    ends: list[Step] = []
    blocks: dict[Nest, Nest] = {}
    for nest in nests(steps):
        block_nest = nest
        if any(reduces_over(nest, each.indices[nest]) for each in cuts):
            stores = []
            for store in nest.stores:
                running, start, end = _accumulate(site, nest, store, chunks, bool(serial))
                stores.append(running)
                starts += [restrict(start, nest, only_outer=True)] if start else []
                ends += [end] if end else []
            block_nest = replace(nest, stores=tuple(stores))
        blocks[nest] = restrict(block_nest, nest)
    site.tuning.techniques |= {"split reduction"} if chunks else set()

    shrunk = _shrink(site, steps, cuts, counters, set(local))
    relayout = Relayout({tensor: place for tensor, (_, place) in shrunk.items()})
    body = [rewrite(map_nests(step, blocks.__getitem__), relayout) for step in steps]
    changed = written(*body)
    with site.loop(outer, changed, parallel) as task:
        around(task, starts)
        with task.loop(serial, changed) as block_site:
            for tensor, _ in shrunk.values():
                del site.tensors[storage(tensor)]
                block_site.tensors[storage(tensor)] = tensor
            inside(block_site, body)
    around(site, ends)


def _accumulate(
    site: Site, nest: Nest, store: Store, chunks: list[Axis], repeated: bool
) -> tuple[Store, Nest | None, Nest | None]:
    """The store for one block, the nest that starts its result, and the one that ends it."""
    op = store.reduction or (store.value.op if isinstance(store.value, Reduce) else "")
    axes, whole, places = cover(nest, store)
    target, covered, end = store.target, whole, None
    if chunks:
        shape = [site.room(axis.stop, nest.axes) for axis in (*chunks, *axes)]
        partial = site.temporary(target.tensor, "partial", shape)
        chunk = [var(axis.name) for axis in chunks]
        target, covered = partial[chunk + places], partial[chunk + [var(a.name) for a in axes]]
        total = Store(whole, Reduce(op, tuple(chunks), covered), store.reduction)
        end = Nest(axes, (total,), guard_over(nest, axes))
    elif store.reduction:
        return store, None, None
    if not (repeated or store.reduction):
        return Store(target, store.value), None, end
    start = Nest(axes, (Store(covered, Const(REDUCTIONS[op].identity)),))
    return Store(target, store.value, op), start, end


def _shrink(
    site: Site,
    steps: Sequence[Step],
    cuts: Sequence[Cut],
    counters: list[Index],
    local: set[Storage],
) -> dict[Tensor, tuple[Tensor, Place]]:
    shrunk: dict[Tensor, tuple[Tensor, Place]] = {}
    for nest in nests(steps):
        if any(reduces_over(nest, each.indices[nest]) for each in cuts):
            continue
        for target in nest.writes:
            tensor = target.tensor
            if storage(tensor) not in local or storage(tensor) not in site.tensors:
                continue
            shape, origin = list(tensor.shape), [ZERO] * len(tensor.shape)
            for each, counter in zip(cuts, counters, strict=True):
                axis = position(target, each.indices[nest])
                shape[axis] = constant(min(shape[axis].value or each.size, each.size))
                origin[axis] = counter * each.size
            shrunk[tensor] = _moved(tensor.replace(shape=tuple(shape)), origin)
    return shrunk


def _moved(tensor: Tensor, origin: list[Index]) -> tuple[Tensor, Place]:
    return tensor, lambda at: tensor[(s - o for s, o in zip(at, origin, strict=True))]
