"""Rewriting: the base class of passes, and the substitutions that every pass needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Expr, Tensor
from autograd_compiler.ir.index import Atom, Index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name


class Mutator:
    """Rebuilds what it is given, visiting each shared node once.

    A pass overrides `rewrite_expr`, `rewrite_atom` or `tensor`, and calls the inherited method
    to descend. Results are remembered, so a pass that depends on its context makes a new mutator
    for each context.
    """

    def __init__(self) -> None:
        self._done: dict[Node, Any] = {}

    def expr(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self.rewrite_expr(node)
        result: Expr = self._done[node]
        return result

    def index(self, node: Index) -> Index:
        if node not in self._done:
            parts = [(self.rewrite_atom(atom), n) for atom, n in node.terms]
            pairs = zip(parts, node.terms, strict=True)
            if all(part is atom.alone for (part, _), (atom, _) in pairs):
                self._done[node] = node
                return node
            terms = [(atom, m * n) for part, n in parts for atom, m in part.terms]
            offset = node.offset + sum(part.offset * n for part, n in parts)
            self._done[node] = ix.combine(terms, offset)
        result: Index = self._done[node]
        return result

    def rewrite_expr(self, node: Expr) -> Expr:
        match node:
            case ex.IndexValue(index):
                return ex.IndexValue(self.index(index))
            case ex.Read(tensor, subscripts):
                return self.tensor(tensor)[map(self.index, subscripts)]
            case ex.Constraint(index, equality):
                return (ex.equal if equality else ex.at_least)(self.index(index), 0)
            case ex.Apply("select", args):
                return ex.select(*map(self.expr, args))
            case ex.Apply("&&", args):
                return ex.all_of(map(self.expr, args))
            case ex.Apply(op, args):
                return ex.Apply(op, tuple(map(self.expr, args)))
            case ex.Reduce(op, axes, body):
                return ex.Reduce(op, tuple(map(self.axis, axes)), self.expr(body))
        return node

    def rewrite_atom(self, atom: Atom) -> Index:
        match atom:
            case ix.Quotient(dividend, divisor):
                return self.index(dividend) // self.index(divisor)
            case ix.Remainder(dividend, divisor):
                return self.index(dividend) % self.index(divisor)
            case ix.Product(factors):
                return ix.product(map(self.rewrite_atom, factors))
            case ix.Extreme(op, left, right):
                return ix.extreme(op, self.index(left), self.index(right))
            case ix.Lookup(value):
                return ex.lookup(self.expr(value))
            case ix.Checked(index, extent):
                return ix.checked(self.index(index), self.index(extent))
        return atom.alone

    def tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def axis(self, axis: Axis) -> Axis:
        return Axis(axis.name, self.index(axis.start), self.index(axis.stop))

    def definition(self, node: Definition) -> Definition:
        return Definition(self.tensor(node.tensor), node.indices, self.expr(node.body))

    def statement(self, node: Statement) -> Statement:
        if isinstance(node, Definition):
            return self.definition(node)
        definitions = tuple(map(self.definition, node.definitions))
        return Scan(node.index, self.index(node.extent), node.reverse, definitions)

    def program(self, program: Program) -> Program:
        return replace(
            program,
            inputs=tuple(map(self.tensor, program.inputs)),
            outputs=tuple(map(self.tensor, program.outputs)),
            statements=tuple(map(self.statement, program.statements)),
        )


class Substitute(Mutator):
    """Replaces free indices, renaming a reduction's own index where it would capture one."""

    def __init__(self, values: Mapping[str, Index]) -> None:
        super().__init__()
        self.values = values

    def rewrite_atom(self, atom: Atom) -> Index:
        if isinstance(atom, ix.Var):
            return self.values.get(atom.name, atom.alone)
        return super().rewrite_atom(atom)

    def rewrite_expr(self, node: Expr) -> Expr:
        if node.free.isdisjoint(self.values):
            return node
        if not isinstance(node, ex.Reduce):
            return super().rewrite_expr(node)
        values = {name: value for name, value in self.values.items() if name in node.free}
        incoming = set().union(*(value.free for value in values.values()))
        taken = incoming | index_names(node)
        axes = []
        for axis in node.axes:
            name = fresh_name(axis.name, taken) if axis.name in incoming else axis.name
            taken.add(name)
            axes.append(Substitute(values).axis(axis).replace(name=name))
            values = values | {axis.name: ix.var(name)}
        return ex.Reduce(node.op, tuple(axes), substitute(node.body, values))


def substitute(value: Expr, values: Mapping[str, Index]) -> Expr:
    return Substitute(values).expr(value)


def substitute_index(index: Index, values: Mapping[str, Index]) -> Index:
    return Substitute(values).index(index)


class Replace(Mutator):
    """Replaces whole subexpressions, outermost first. It does not look out for capture."""

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        super().__init__()
        self._done.update(replacements.items())


class BindSizes(Mutator):
    def __init__(self, values: Mapping[str, Index | int]) -> None:
        super().__init__()
        self.values = values

    def rewrite_atom(self, atom: Atom) -> Index:
        if isinstance(atom, ix.Size):
            return ix.as_index(self.values.get(atom.name, atom.alone))
        return super().rewrite_atom(atom)

    def tensor(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.name, tuple(map(self.index, tensor.shape)), *tensor.fields[2:])

    def program(self, program: Program) -> Program:
        needs = (replace(r, condition=self.expr(r.condition)) for r in program.requirements)
        return replace(
            super().program(program),
            sizes=tuple(name for name in program.sizes if name not in self.values),
            requirements=tuple(need for need in needs if need.condition is not ex.TRUE),
        )


def index_names(*roots: Node) -> set[str]:
    """Every index name under the roots, free or bound."""
    return {node.name for node in walk(*roots) if isinstance(node, ix.Var | Axis)}
