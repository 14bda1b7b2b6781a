"""What belongs in a scan.

Work that is not recurrent moves out, where it runs over all steps at once. But a scan need keep
only the last steps of a tensor that nothing outside it reads, so a vast state's readers move in.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from autograd_compiler.ir.expr import Axis, Reduce, Tensor
from autograd_compiler.ir.index import ZERO, var
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.passes.cost import Model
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


def widen_scans(program: Program, model: Model) -> Program:
    readers = readers_of(program.definitions)
    loose = {each.tensor: each for each in program.statements if isinstance(each, Definition)}
    ready, moved = set(program.inputs), set[Tensor]()
    statements: list[Statement] = []
    for statement in program.statements:
        if isinstance(statement, Scan):
            block = {each.tensor for each in statement.definitions}
            ready |= block
            vast = {t for t in block if model.is_vast(t) and t not in program.outputs}
            wanted = {reader for tensor in vast for reader in readers.get(tensor, ())} - block
            joined = [
                _as_step(loose[tensor], statement)
                if tensors_read(loose[tensor].body) <= ready
                else None
                for tensor in sorted(wanted & loose.keys() - moved, key=lambda tensor: tensor.name)
            ]
            if all(joined) and len(joined) == len(wanted):
                statement = statement.replace(definitions=(*statement.definitions, *joined))
                moved |= wanted
        elif statement.tensor in moved:
            continue
        ready.update(each.tensor for each in statement.definitions)
        statements.append(statement)
    return replace(program, statements=tuple(statements))


def _as_step(reader: Definition, scan: Scan) -> Definition | None:
    """The definition as a part of the scan, if each of its elements reads one step of that."""
    axes = {each.tensor: each.indices.index(scan.index) for each in scan.definitions}
    steps = {
        read.subscripts[axes[read.tensor]].bare for read in reader.reads if read.tensor in axes
    }
    name = steps.pop()
    bound = {node.name for node in walk(reader.body) if isinstance(node, Axis)}
    if steps or name is None or Axis(name, ZERO, scan.extent) not in reader.axes or name in bound:
        return None
    if name != scan.index and scan.index in bound.union(reader.indices):
        return None
    indices = tuple(scan.index if index == name else index for index in reader.indices)
    return Definition(reader.tensor, indices, substitute(reader.body, {name: var(scan.index)}))


def _narrowed(
    scan: Scan, readers: dict[Tensor, set[Tensor]], outputs: tuple[Tensor, ...]
) -> list[Statement]:
    block = {each.tensor: each for each in scan.definitions}
    before = _peel(block, lambda each: tensors_read(each.body))
    core = dict(reversed(block.items()))
    after = _peel(core, lambda each: readers.get(each.tensor, set()))[::-1]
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
