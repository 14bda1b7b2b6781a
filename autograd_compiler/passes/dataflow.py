"""Which definitions read which, and dropping those that nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from autograd_compiler.ir.expr import Read, Reduce, Tensor
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.build import Names, RenameTensors, map_definitions
from autograd_compiler.passes.terms import tensors_read

Item = TypeVar("Item")


def reachable(roots: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Everything that can be reached from the roots. Barring cycles, each comes before all that
    follow it, and otherwise in order from left to right."""
    finished: list[Item] = []
    seen: set[Item] = set()
    stack = [(root, False) for root in roots]
    while stack:
        item, is_finished = stack.pop()
        if is_finished:
            finished.append(item)
        elif item not in seen:
            seen.add(item)
            stack += [(item, True), *((successor, False) for successor in following(item))]
    return finished[::-1]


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


def prune(program: Program) -> Program:
    """Drops the definitions that no output needs."""
    live = sources(program.outputs, program.definitions)
    return map_definitions(program, lambda each: each if each.tensor in live else None)


def finish(program: Program, names: Names) -> Program:
    """Drops dead code, and renames the second version of a tensor if it is no longer an output."""
    program = prune(program)
    hidden = [t for t in program.tensors if t.version and t not in program.outputs]
    return (
        RenameTensors({t: names.like(t, t.name) for t in hidden}).program(program)
        if hidden
        else program
    )
