"""Giving an axis of a tensor the same index name wherever it is read.

The back end runs sums over one space in one loop nest, and computes equal values once. It can see
that `sum[d](X[n,d])` and `sum[e](X[n,e] * g[e])` belong together only if they are spelt alike.
"""

from __future__ import annotations

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Reduce, Tensor
from autograd_compiler.ir.mutator import Mutator, index_names
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program, Scan, fresh_name
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.scope import map_definitions


def align_names(program: Program) -> Program:
    model = Model(program)
    reserved = {tensor.name for tensor in program.tensors if not tensor.shape} | set(program.sizes)
    scans = (each for each in program.statements if isinstance(each, Scan))
    steps = {each.tensor: scan.index for scan in scans for each in scan.definitions}
    usual: dict[tuple[Tensor, int], str] = {}

    def aligned(definition: Definition) -> Definition:
        names = {name: name for name in _pinned(definition)}
        if step := steps.get(definition.tensor):
            names[step] = step
        for read in sorted(definition.reads, key=lambda read: -model.elements(read.tensor)):
            for axis, subscript in enumerate(read.subscripts):
                wanted = usual.get((read.tensor, axis))
                if subscript.bare and wanted and wanted not in names.values():
                    names.setdefault(subscript.bare, wanted)
        own = index_names(definition.body).union(definition.indices)
        for name in sorted(own - names.keys()):
            clashes = name in names.values()
            names[name] = fresh_name(name, {*names.values(), *own, *reserved}) if clashes else name
        if any(old != new for old, new in names.items()):
            indices = tuple(names[name] for name in definition.indices)
            definition = Definition(
                definition.tensor, indices, _Rename(names).expr(definition.body)
            )
        for read in (*definition.reads, definition.element):
            for axis, subscript in enumerate(read.subscripts):
                if subscript.bare and subscript.bare not in _pinned(definition):
                    usual.setdefault((read.tensor, axis), subscript.bare)
        return definition

    return map_definitions(program, aligned)


def _pinned(definition: Definition) -> list[str]:
    """The indices of the sums inside other sums, which `inline` has already spelt alike."""
    bodies = [node.body for node in walk(definition.body) if isinstance(node, Reduce)]
    return [node.name for node in walk(*bodies) if isinstance(node, Axis)]


class _Rename(Mutator):
    """Renames free and bound indices alike. No two names may become one."""

    def __init__(self, names: dict[str, str]) -> None:
        super().__init__()
        self.names = names

    def rewrite_atom(self, atom: ix.Atom) -> ix.Index:
        if isinstance(atom, ix.Var):
            return ix.var(self.names[atom.name])
        return super().rewrite_atom(atom)

    def axis(self, axis: Axis) -> Axis:
        return Axis(self.names[axis.name], self.index(axis.start), self.index(axis.stop))
