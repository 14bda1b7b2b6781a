"""Requirements on sizes that can explain themselves, with numbers, when a call breaks them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autograd_compiler.errors import Error, Span
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import Index, Size, Var
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.points import Undecided, value_at
from autograd_compiler.ir.program import Requirement

Note = tuple[Span, tuple[str | Index, ...]]  # a label, whose integers print as they are by then


@dataclass(frozen=True)
class Escape:
    """The subscript leaves `0:extent` at each point of the axes that meets the conditions."""

    subscript: Index
    extent: Index
    axes: tuple[Axis, ...]
    conditions: tuple[Expr, ...]

    def describe(self) -> str:
        from autograd_compiler.ir import sets

        point = sets.example(self.conditions, ranges_of(self.axes), self.subscript, self.extent)
        if point is None:
            return "this can be out of range"
        indices = [f"{a.name} = {n}" for a, n in point.items() if isinstance(a, Var)]
        sizes = [f"{a.name} = {n}" for a, n in point.items() if isinstance(a, Size)]
        where = f" at {', '.join(indices)}" if indices else ""
        supposing = f" (if {', '.join(sizes)})" if sizes else ""
        try:
            value, extent = value_at(self.subscript, point), value_at(self.extent, point)
        except Undecided:
            return f"this divides by zero{where}{supposing}"
        return f"this is {value}{where}, outside 0:{extent}{supposing}"

    def rewritten(self, sizes: Mutator) -> Escape:
        axes, conditions = map(sizes.axis, self.axes), map(sizes.expr, self.conditions)
        return Escape(
            sizes.index(self.subscript), sizes.index(self.extent), (*axes,), (*conditions,)
        )


@dataclass(frozen=True)
class Need(Requirement):
    notes: tuple[Note, ...] = ()
    hint: str | None = None
    escape: Escape | None = None  # of the subscript at `span`


def rewritten(need: Requirement, sizes: Mutator) -> Requirement:
    """The requirement with other sizes put in."""
    need = replace(need, condition=sizes.expr(need.condition))
    if not isinstance(need, Need):
        return need
    notes = tuple(
        (span, tuple(sizes.index(word) if isinstance(word, Index) else word for word in words))
        for span, words in need.notes
    )
    return replace(need, notes=notes, escape=need.escape and need.escape.rewritten(sizes))


def failure(need: Requirement, kind: type[Error], context: str = "") -> Error:
    """The error for a requirement that its sizes are known to break."""
    from autograd_compiler.ir.printer import print_index

    if not isinstance(need, Need):
        return kind(need.message + context, [(need.span, "")] if need.span else [])
    labels = [
        (span, "".join(word if isinstance(word, str) else print_index(word) for word in words))
        for span, words in need.notes
    ]
    if need.escape and need.span:
        labels.insert(0, (need.span, need.escape.describe()))
    return kind(need.message + context, labels, need.hint)


def is_broken(need: Requirement) -> bool:
    return _decided(need.condition) is False


def is_met(need: Requirement) -> bool:
    return _decided(need.condition) is True


def _decided(condition: Expr) -> bool | None:
    match condition:
        case ex.Apply("&&" | "||" as op, parts):
            answers, decisive = [_decided(part) for part in parts], op == "||"
            return decisive if decisive in answers else None if None in answers else not decisive
        case ex.Apply("!", (part,)):
            return None if (answer := _decided(part)) is None else not answer
    return True if condition is ex.TRUE else False if condition is ex.FALSE else None
