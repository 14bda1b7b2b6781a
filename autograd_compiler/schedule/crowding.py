"""Counts a scatter's hits before it runs, to spare it the carry when they are well spread.

`H[ids[n],d] += X[n,d]` needs a carry only if some row takes thousands of terms. Finding that out
costs one addition for each `n`, where the carry costs several for each `n` and `d`, and as much
memory traffic again as `H` has.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import axes_behind
from autograd_compiler.ir.expr import NOUGHT, Const, Expr, Reduce, Tensor
from autograd_compiler.ir.index import Index, product
from autograd_compiler.schedule.chains import CHAIN
from autograd_compiler.schedule.facts import is_regular, outer_reductions
from autograd_compiler.schedule.plan import Branch, Nest, Step, Store, every_element, fill
from autograd_compiler.schedule.profile import colliding

LEAST_WIDTH = 4  # elements for each hit, under which counting costs as much as it saves


@dataclass(frozen=True)
class Census:
    steps: tuple[Step, ...]  # these read inputs alone, so they can run first
    tensors: tuple[Tensor, ...]
    crowded: Expr


def census(writers: Sequence[Nest], inputs: Container[Tensor], wanted: Index) -> Census | None:
    """For the plain nests that write one tensor. It counts only in calls where `wanted` is 1."""
    scatters = [nest for nest in writers if colliding(nest)]
    others = (store.value for nest in writers if nest not in scatters for store in nest.stores)
    if not scatters or any(outer_reductions(*others, lazy_too=True)):
        return None
    target = scatters[0].stores[0].target.tensor
    name = f"{target.name}'{target.version or ''}"
    most = Tensor(f"{name}most_hits", ())
    steps: list[Step] = [fill(most, NOUGHT)]
    tensors = [most]
    for number, scatter in enumerate(scatters):
        counted = _count(scatter, inputs, f"{name}hits{number or ''}")
        if not counted:
            return None
        count, widths = counted
        hits = count.stores[0].target.tensor
        axes, element = every_element(hits)
        peak = Nest((), (Store(most[()], Reduce("max", axes, element), "max"),))
        # A scatter of no width never looks at its subscripts, which may then be anything.
        runs = ex.all_of(ex.at_least(amount, 1) for amount in (wanted, *widths))
        steps.append(Branch(runs, (fill(hits, NOUGHT), count, peak), ()))
        tensors.append(hits)
    return Census(tuple(steps), tuple(tensors), ex.apply(">", most[()], CHAIN))


def _count(scatter: Nest, inputs: Container[Tensor], name: str) -> tuple[Nest, list[Index]] | None:
    """The scatter of ones, less the axes that only repeat its pattern; and their extents."""
    (store,) = scatter.stores
    subscripts = store.target.subscripts
    deciding = {*colliding(scatter), *scatter.guard.free}
    deciding.update(index for s in subscripts if not s.bare for index in s.free)
    counted = {axis.name for axis in axes_behind(frozenset(deciding), scatter.ranges)}
    axes = tuple(axis for axis in scatter.axes if axis.name in counted)
    widths = [axis.extent for axis in scatter.axes if axis.name not in counted]
    width = product(widths)
    places = [
        (subscript, extent)
        for subscript, extent in zip(subscripts, store.target.tensor.shape, strict=True)
        if subscript.free & counted
    ]
    hits = Tensor(name, tuple(extent for _, extent in places))
    count = Nest(axes, (Store(hits[(s for s, _ in places)], Const(1.0), "sum"),), scatter.guard)
    worthwhile = places and (width.value is None or width.value >= LEAST_WIDTH)
    sizes_decide = not width.free and is_regular(width)
    if worthwhile and sizes_decide and all(read.tensor in inputs for read in count.reads):
        return count, widths
    return None
