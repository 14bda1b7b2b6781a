"""Batching: gives some inputs a leading axis, and with it all that depends on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_compiler.errors import ArgumentError, did_you_mean
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Read, Tensor
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.program import Definition, Program, fresh_name
from autograd_compiler.passes.build import Names, RenameTensors
from autograd_compiler.passes.dataflow import reachable, readers_of


def batch(program: Program, batched_inputs: Sequence[str]) -> Program:
    """The program mapped over a new leading axis of those inputs, and of every output.

    The axis's size comes first in `sizes`.
    """
    inputs = {tensor.name: tensor for tensor in program.inputs}
    for name in batched_inputs:
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"choose from {', '.join(inputs)}"
            raise ArgumentError(f"cannot batch `{name}`: it is not an input", hint=hint)
    read_by = readers_of(program.definitions)
    roots = [inputs[name] for name in batched_inputs]
    batched = set(reachable(roots, lambda tensor: read_by.get(tensor, ())))

    names = Names(program)
    size = fresh_name("B", names.taken | names.indices)
    index = fresh_name("b", names.bare | names.indices | {t.name for t in batched})
    names.taken |= {size, index}

    # An output that is the same throughout is computed once, and then copied along the batch.
    same = {y: names.like(y, y.name) for y in program.outputs if y not in batched}
    copies = [
        Definition(d.tensor, d.indices, same[d.tensor][d.element.subscripts])
        for d in program.definitions
        if d.tensor in same
    ]
    statements = (*map(RenameTensors(same).statement, program.statements), *copies)
    # One name has one shape, so an output gives up the name of an input that is not batched.
    grown = {
        y: names.like(y, y.name)
        for y in program.outputs
        if y.version and y.name not in batched_inputs
    }
    result = _Batch(batched | set(same), grown, index, size).program(
        replace(program, statements=statements)
    )
    return replace(result, sizes=(size, *program.sizes))


class _Batch(Mutator):
    def __init__(
        self, batched: set[Tensor], renamed: dict[Tensor, Tensor], index: str, size: str
    ) -> None:
        super().__init__()
        self.batched, self.renamed, self.name, self.size = batched, renamed, index, ix.size(size)

    def tensor(self, tensor: Tensor) -> Tensor:
        if tensor not in self.batched:
            return tensor
        grown: Tensor = self.renamed.get(tensor, tensor).replace(shape=(self.size, *tensor.shape))
        return grown

    def rewrite_expr(self, node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in self.batched:
            return self.tensor(node.tensor)[(ix.var(self.name), *map(self.index, node.subscripts))]
        return super().rewrite_expr(node)

    def definition(self, node: Definition) -> Definition:
        if node.tensor not in self.batched:
            return node
        return Definition(
            self.tensor(node.tensor), (self.name, *node.indices), self.expr(node.body)
        )
