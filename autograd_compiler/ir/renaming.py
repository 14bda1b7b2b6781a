"""Renaming indices and tensors throughout a program, wherever they are bound or used."""

from __future__ import annotations

from collections.abc import Iterable

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator, index_names
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name


def bound_names(program: Program) -> set[str]:
    """The name of every index in the program."""
    own = (name for definition in program.definitions for name in definition.indices)
    return index_names(*program.statements).union(own)


def fresh_names(names: Iterable[str], taken: set[str]) -> dict[str, str]:
    """A new name for each, which is added to `taken`."""
    fresh = {}
    for name in sorted(names):
        fresh[name] = fresh_name(name, taken)
        taken.add(fresh[name])
    return fresh


class Rename(Mutator):
    def __init__(self, indices: dict[str, str], tensors: dict[Tensor, Tensor]) -> None:
        super().__init__()
        self.indices, self.tensors = indices, tensors

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if isinstance(atom, ix.Var):
            return ix.var(self.indices.get(atom.name, atom.name))
        return super().rewrite_atom(atom)

    def tensor(self, tensor: Tensor) -> Tensor:
        return self.tensors.get(tensor, tensor)

    def axis(self, axis: Axis) -> Axis:
        name = self.indices.get(axis.name, axis.name)
        return Axis(name, self.index(axis.start), self.index(axis.stop))

    def definition(self, node: Definition) -> Definition:
        names = tuple(self.indices.get(name, name) for name in node.indices)
        return Definition(self.tensor(node.tensor), names, self.expr(node.body))

    def statement(self, node: Statement) -> Statement:
        node = super().statement(node)
        if isinstance(node, Scan):
            node = node.replace(index=self.indices.get(node.index, node.index))
        return node
