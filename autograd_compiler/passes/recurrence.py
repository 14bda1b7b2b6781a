"""Moving the work that is not recurrent out of a scan, where it can run over all steps at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autograd_compiler.ir.expr import Reduce, Tensor
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.passes.dataflow import readers_of
from autograd_compiler.passes.terms import reads_in, tensors_read


def narrow_scans(program: Program) -> Program:
    readers = readers_of(program.definitions)
    statements: list[Statement] = []
    for statement in program.statements:
        if isinstance(statement, Scan):
            statements += _narrowed(statement, readers, program.outputs)
        else:
            statements.append(statement)
    return replace(program, statements=tuple(statements))


def _narrowed(
    scan: Scan, readers: dict[Tensor, set[Tensor]], outputs: tuple[Tensor, ...]
) -> list[Statement]:
    block = {each.tensor: each for each in scan.definitions}
    before = _peel(block, lambda each: tensors_read(each.body))
    core = dict(reversed(block.items()))
    after = _peel(core, lambda each: readers.get(each.tensor, set()))[::-1]
    # What follows the recurrence stays in it unless that gains something, since a scan need keep
    # only the last steps of a tensor that nothing outside it reads.
    needed = {tensor for each in after for tensor in tensors_read(each.body) if tensor in core}
    all_kept = all(tensor in outputs or not readers[tensor] <= block.keys() for tensor in needed)
    if not (all_kept and any(_reuses_across_steps(each, scan.index) for each in after)):
        after = []
    kept = tuple(each for each in block.values() if each not in after)
    return [*before, *([scan.replace(definitions=kept)] if kept else []), *after]


def _peel(
    block: dict[Tensor, Definition],
    neighbours: Callable[[Definition], frozenset[Tensor] | set[Tensor]],
) -> list[Definition]:
    """Takes out of the block, again and again, each definition with no neighbour left in it."""
    peeled: list[Definition] = []
    while True:
        count = len(peeled)
        for each in list(block.values()):
            if not any(tensor in block for tensor in neighbours(each)):
                peeled.append(block.pop(each.tensor))
        if len(peeled) == count:
            return peeled


def _reuses_across_steps(definition: Definition, step: str) -> bool:
    """Whether a reduction has an operand, such as a weight matrix, that every step reads."""
    reductions = (node for node in walk(definition.body) if isinstance(node, Reduce))
    return any(step not in read.free for node in reductions for read in reads_in(node))
