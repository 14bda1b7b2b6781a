"""A schedule as text, for `show --stage schedule`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from autograd_compiler.ir.expr import TRUE, Axis, Tensor
from autograd_compiler.ir.ops import REDUCTIONS
from autograd_compiler.ir.printer import print_expr, print_index, print_shape
from autograd_compiler.schedule.plan import Branch, Loop, Nest, Schedule, Step


def print_schedule(schedule: Schedule) -> str:
    return "\n".join(_block(schedule.steps, schedule.tensors, ""))


def _block(steps: Iterable[Step], tensors: Iterable[Tensor], indent: str) -> Iterator[str]:
    if temporaries := ", ".join(f"{t.name}{print_shape(t.shape)}" for t in tensors):
        yield f"{indent}temporary {temporaries}"
    deeper = indent + "  "
    for step in steps:
        match step:
            case Loop(axes, inner, parallel, own):
                yield f"{indent}{'parallel' if parallel else 'for'} {_axes(axes)}"
                yield from _block(inner, own, deeper)
            case Branch(condition, then, otherwise):
                yield f"{indent}if {print_expr(condition)}"
                yield from _block(then, (), deeper)
                if otherwise:
                    yield f"{indent}else"
                    yield from _block(otherwise, (), deeper)
            case Nest():
                yield indent + _heading(step)
                for store in step.stores:
                    op = REDUCTIONS[store.reduction].combine if store.reduction else ""
                    line = f"{deeper}{print_expr(store.target)} {op}= {print_expr(store.value)}"
                    yield line + (f"; with {store.carry.place.tensor.name}" if store.carry else "")


def _heading(nest: Nest) -> str:
    tile = nest.tile
    parts = [f"nest {_axes(nest.axes)}".rstrip()]
    if nest.guard is not TRUE:
        parts.append(f"where {print_expr(nest.guard)}")
    if tile.counts:
        parts.append("tile " + ", ".join(f"{name}:{n}" for name, n in tile.counts.items()))
    if tile.vector:
        parts.append(f"{tile.lanes} lanes of {tile.vector}")
    if nest.interior:
        parts.append("interior apart from border")
    return "; ".join(parts)


def _axes(axes: Iterable[Axis]) -> str:
    return ", ".join(f"{a.name} in {print_index(a.start)}:{print_index(a.stop)}" for a in axes)
