"""Where an input and an output share a pointer, the input must survive until its last read."""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.ir.index import var
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.schedule.plan import Nest, Schedule, Store


def write_in_place(schedule: Schedule, program: Program) -> Schedule:
    """Makes each such output a temporary, and copies it over the input last of all."""
    inputs = {tensor.name: tensor for tensor in program.inputs}
    results = tuple(output for output in program.outputs if output.name in inputs)
    copies = []
    for result in results:
        indices = tuple(f"i'{axis}" for axis in range(len(result.shape)))
        copy = Definition(result.replace(version=0), indices, result[map(var, indices)])
        copies.append(Nest(copy.axes, (Store(copy.element, copy.body),)))
    return replace(schedule, steps=(*schedule.steps, *copies), tensors=schedule.tensors + results)
