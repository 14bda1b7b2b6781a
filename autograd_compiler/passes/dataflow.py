"""Which definitions read which."""

from __future__ import annotations

from collections.abc import Iterable

from autograd_compiler.ir.expr import Read, Reduce, Tensor
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.build import RenameTensors, reachable
from autograd_compiler.passes.scope import map_definitions
from autograd_compiler.passes.terms import tensors_read


def sources(roots: Iterable[Tensor], definitions: Iterable[Definition]) -> set[Tensor]:
    """The roots, and every tensor that they are computed from."""
    operands = {each.tensor: tensors_read(each.body) for each in definitions}
    return set(reachable(roots, lambda tensor: operands.get(tensor, ())))


def readers_of(definitions: Iterable[Definition]) -> dict[Tensor, set[Tensor]]:
    readers: dict[Tensor, set[Tensor]] = {}
    for definition in definitions:
        for tensor in tensors_read(definition.body):
            readers.setdefault(tensor, set()).add(definition.tensor)
    return readers


def write_outputs_directly(program: Program) -> Program:
    """Where an output is a copy of an intermediate, computes the output in its place."""
    given = set(program.inputs + program.outputs)
    renamed: dict[Tensor, Tensor] = {}
    for copy in program.statements:
        if isinstance(copy, Definition) and isinstance(copy.body, Read):
            source, output = copy.body.tensor, copy.tensor
            if (
                output in given
                and source not in given
                and copy.body.subscripts == copy.element.subscripts
                and (source.shape, source.integer) == (output.shape, output.integer)
            ):
                renamed.setdefault(source, output)
    if not renamed:
        return program
    copies = set(renamed.values())
    program = map_definitions(program, lambda each: None if each.tensor in copies else each)
    return RenameTensors(renamed).program(program)


def paired_extremes(program: Program) -> set[Tensor]:
    """Each `max` and `argmax` (or `min` and `argmin`) that one loop finds together."""
    groups: dict[tuple[object, ...], list[Tensor]] = {}
    for each in program.definitions:
        if isinstance(each.body, Reduce) and each.body.op in ("max", "argmax", "min", "argmin"):
            key = each.body.op.removeprefix("arg"), each.body.axes, each.body.body
            groups.setdefault(key, []).append(each.tensor)
    return {tensor for group in groups.values() if len(group) > 1 for tensor in group}
