"""Gives a carry to each float32 total in memory that may be added to very often.

The carry is what the last addition rounded away, and it goes in again with the next term (Kahan's
summation). A total of 2**24 that takes 1 stays as it is and carries 1; with the next 1 it rises by
2. So the total is right to its last digits at every moment, and nothing has to finish it.

Such totals are a scatter's targets, those that take the blocks of a sum, and a scan's running sums.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from math import inf, prod

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import NOUGHT, Apply, Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import ONE, ZERO, Index, constant, maximum, minimum, product
from autograd_compiler.passes.terms import addends, total
from autograd_compiler.schedule.chains import CHAIN, LONG_SUM, LONG_SUM_CHAIN, ceiling, most_trips
from autograd_compiler.schedule.crowding import Census, census
from autograd_compiler.schedule.facts import clamp, outer_reductions
from autograd_compiler.schedule.plan import (
    Branch,
    Carry,
    Loop,
    Nest,
    Schedule,
    Step,
    Storage,
    Store,
    Tile,
    nests,
    storage,
    written,
)

FEW_HITS = 16  # on average, for each place that a scatter can reach


def carry_running_sum(nest: Nest, steps: Index) -> Nest:
    """Adds a second store to a scan's `H[t] = pad(H[t-1], 0) + x`, for the carry of each step."""
    (store,) = nest.stores
    tensor = store.target.tensor
    if store.reduction or tensor.integer or ceiling(steps) <= CHAIN:
        return nest
    carry, terms = _carry(tensor), addends(store.value)
    for n, earlier in enumerate(terms if len(terms) > 1 else ()):
        if (carried := _carry_of(earlier, tensor)) is not NOUGHT:
            term = total(terms[:n] + terms[n + 1 :]) + carried
            lost = term - (earlier + term - earlier)
            lost = ex.select(ex.apply("<", ex.apply("abs", lost), inf), lost, 0.0)
            stores = (
                Store(store.target, earlier + term),
                Store(carry[store.target.subscripts], lost),
            )
            return replace(nest, stores=stores)
    return nest


def _carry_of(value: Expr, tensor: Tensor) -> Expr:
    match value:
        case Read() if value.tensor is tensor:
            return _carry(tensor)[value.subscripts]
        case Apply("select", (condition, Read() | ex.Const() as a, Read() | ex.Const() as b)):
            arms = _carry_of(a, tensor), _carry_of(b, tensor)
            return NOUGHT if arms == (NOUGHT, NOUGHT) else ex.select(condition, *arms)
    return NOUGHT


def _carry(tensor: Tensor, *leading: Index) -> Tensor:
    role = "carries" if leading else "carry"
    return Tensor(f"{tensor.name}'{role}{tensor.version or ''}", (*leading, *tensor.shape))


def carry_additions(schedule: Schedule, plain: Schedule, inputs: Container[Tensor]) -> Schedule:
    """Gives carries to the stores that add. Their first axis is 0 long if a call has few terms."""
    needs: dict[Storage, dict[Index, None]] = {}
    targets: dict[Storage, Tensor] = {}
    for tensor, need in _needs(schedule.steps, ()):
        needs.setdefault(storage(tensor), {})[need] = None
        targets.setdefault(storage(tensor), tensor)
    if not needs:
        return schedule
    wanted = {key: reduce(maximum, each) for key, each in needs.items()}
    homeless = {key: _carry(tensor, wanted[key]) for key, tensor in targets.items()}
    censuses: dict[Storage, Census] = {}
    for key in wanted:
        writers = [step for step in plain.steps if isinstance(step, Nest) and key in written(step)]
        if counted := census(writers, inputs, wanted[key]):
            censuses[key] = counted

    def carry(target: Read) -> Carry:
        key = storage(target.tensor)
        place = _carry(target.tensor, wanted[key])[(ZERO, *target.subscripts)]
        when = censuses[key].crowded if key in censuses else ex.at_least(wanted[key], 1)
        return Carry(place, when)

    def in_nest(nest: Nest) -> Iterator[Step]:
        mine = [store for store in nest.stores if storage(store.target.tensor) in wanted]
        adding = {s: replace(s, carry=carry(s.target)) for s in mine if s.reduction == "sum"}
        if adding:
            inside = nest.interior
            if inside:
                pairs = zip(inside.stores, nest.stores, strict=True)
                inner = (replace(a, carry=adding.get(b, b).carry) for a, b in pairs)
                inside = replace(inside, stores=(*inner,))
            stores = (adding.get(store, store) for store in nest.stores)
            nest = replace(nest, stores=(*stores,), interior=inside)
        yield nest
        for store in (store for store in mine if not store.reduction):
            cleared = carry(store.target)
            vector, lanes = nest.tile.vector, nest.tile.lanes
            tile = Tile({vector: lanes} if vector else {}, vector, lanes)
            clear = Nest(nest.axes, (Store(cleared.place, NOUGHT),), nest.guard, tile)
            yield clear if cleared.when is ex.TRUE else Branch(cleared.when, (clear,), ())

    def block(steps: Iterable[Step]) -> tuple[Step, ...]:
        return tuple(new for step in steps for new in in_step(step))

    def in_step(step: Step) -> Iterator[Step]:
        match step:
            case Nest():
                yield from in_nest(step)
            case Branch(condition, then, otherwise):
                yield Branch(condition, block(then), block(otherwise))
            case Loop():
                own = [homeless.pop(key) for key in map(storage, step.tensors) if key in homeless]
                yield replace(step, steps=block(step.steps), tensors=(*step.tensors, *own))

    steps = block(schedule.steps)
    counts = (tensor for each in censuses.values() for tensor in each.tensors)
    return replace(
        schedule,
        steps=(*(step for each in censuses.values() for step in each.steps), *steps),
        tensors=(*schedule.tensors, *homeless.values(), *counts),
        techniques=schedule.techniques | {"carries"},
    )


def _needs(steps: Iterable[Step], around: tuple[Loop, ...]) -> Iterator[tuple[Tensor, Index]]:
    """Each target that may need a carry, with 1 for the calls in which it does, and else 0."""
    for step in steps:
        match step:
            case Loop():
                yield from _needs(step.steps, (*around, step))
            case Branch(_, then, otherwise):
                yield from _needs(then + otherwise, around)
            case Nest():
                for store in step.stores:
                    adds = store.reduction == "sum" and not store.target.tensor.integer
                    if adds and (need := _need(step, store, around)) is not ZERO:
                        yield store.target.tensor, need


def _need(nest: Nest, store: Store, around: tuple[Loop, ...]) -> Index:
    ranges = ranges_of((*(axis for loop in around for axis in loop.axes), *nest.axes))
    target = store.target
    going_on = (a for loop in around if not _restarts(loop, target.tensor) for a in loop.axes)
    repeats = [axis for axis in (*going_on, *nest.axes) if not _moves(target, axis)]
    counts = [most_trips(axis.extent, ranges) for axis in repeats]
    if not all(counts):
        return ONE  # it is up to the data
    allowed = constant(LONG_SUM_CHAIN if any(outer_reductions(store.value)) else CHAIN)
    if scattering := {axis.name for axis in repeats if axis in nest.axes}:
        # A carry costs as much to clear as its target, so few terms for many places go without.
        sides = zip(target.subscripts, target.tensor.shape, strict=True)
        places = product(extent for subscript, extent in sides if subscript.free & scattering)
        allowed = minimum(maximum(places * FEW_HITS, CHAIN), LONG_SUM)
    if prod(map(ceiling, counts)) <= (allowed.value or CHAIN):
        return ZERO
    enough = LONG_SUM + 1  # more no longer matters, and could overflow
    additions = reduce(lambda a, b: clamp(a, enough) * clamp(b, enough), filter(None, counts))
    return clamp(additions - allowed, 1)


def _moves(target: Read, axis: Axis) -> bool:
    return any(subscript.coefficient(axis.name) for subscript in target.subscripts)


def _restarts(loop: Loop, tensor: Tensor) -> bool:
    stores = (store for nest in nests(loop.steps) for store in nest.stores)
    return any(not s.reduction and storage(s.target.tensor) == storage(tensor) for s in stores)
