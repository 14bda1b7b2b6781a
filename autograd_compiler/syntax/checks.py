"""Decides run-time checks afresh, once more sizes are known."""

from __future__ import annotations

from autograd_compiler.errors import Error
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_index, print_statement
from autograd_compiler.ir.program import Definition
from autograd_compiler.ir.sets import negate
from autograd_compiler.syntax.proof import Place, confine


def decide_checks(definition: Definition, kind: type[Error]) -> Definition:
    """Drops each check that is now proved, and raises `kind` for one that is sure to fail."""
    if not any(isinstance(node, ix.Checked) for node in walk(definition.body)):
        return definition
    return _Decide(Place(ranges_of(definition.axes)), definition, kind).definition(definition)


class _Decide(Mutator):
    def __init__(self, place: Place, whole: Definition, kind: type[Error]) -> None:
        super().__init__()
        self.place, self.whole, self.kind = place, whole, kind

    def at(self, place: Place) -> _Decide:
        return _Decide(place, self.whole, self.kind)

    def rewrite_expr(self, node: Expr) -> Expr:
        place = self.place
        if not any(isinstance(part, ix.Checked) for part in walk(node)):
            return node
        match node:
            case ex.Reduce(op, axes, body):
                decided = []
                for axis in axes:
                    decided.append(self.at(place).axis(axis))
                    place = place.inside(axis)
                return ex.Reduce(op, tuple(decided), self.at(place).expr(body))
            case ex.Apply("select", (test, then, otherwise)):
                then = self.at(place.given(test)).expr(then)
                otherwise = self.at(place.given(negate(test))).expr(otherwise)
                return ex.select(self.expr(test), then, otherwise)
            case ex.Apply("&&" | "||" as op, (first, second)):
                second = self.at(place.given(first if op == "&&" else negate(first))).expr(second)
                first = self.expr(first)
                return ex.all_of([first, second]) if op == "&&" else ex.apply(op, first, second)
        return super().rewrite_expr(node)

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if not isinstance(atom, ix.Checked):
            return super().rewrite_atom(atom)
        subscript = self.index(atom.index)
        needs = confine(subscript, atom.extent, self.place)
        for condition, escape in needs or ():
            if condition is ex.FALSE:
                raise self.kind(
                    f"the subscript `{print_index(subscript)}` leaves its axis with these sizes: "
                    f"{escape.describe()}, in\n    {print_statement(self.whole)}",
                    hint="use other sizes, or `pad` the read",
                )
        return subscript if needs == [] else ix.checked(subscript, atom.extent)
