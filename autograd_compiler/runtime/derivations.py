"""The passes that make one program from another, as `Variants.derived` takes them.

Each imports its pass when it runs, so a process that finds the result in the cache imports none.
"""

from dataclasses import replace

from autograd_compiler.ir.program import Program

Names = tuple[str, ...]


def gradient(program: Program, wrt: Names, with_value: bool = False) -> Program:
    from autograd_compiler.passes.derivatives import differentiate

    return differentiate.gradient(program, wrt, with_value=with_value)


def tangent(program: Program, wrt: Names) -> Program:
    from autograd_compiler.passes.derivatives import tangent

    return tangent.tangent(program, wrt)


def split(program: Program, wrt: Names) -> tuple[Program, Program]:
    from autograd_compiler.passes.derivatives import split

    return split.split(program, wrt)


def hvp(program: Program, wrt: Names) -> Program:
    from autograd_compiler.passes.derivatives import higher

    return higher.hvp(program, wrt)


def jacobian(program: Program, wrt: Names) -> Program:
    from autograd_compiler.passes.derivatives import higher

    return higher.jacobian(program, wrt)


def batch(program: Program, batched: Names) -> Program:
    from autograd_compiler.passes.derivatives import batch

    return batch.batch(program, batched)


def without_unread_inputs(program: Program, kept_last: int) -> Program:
    read = {read.tensor for definition in program.definitions for read in definition.reads}
    read.update(program.inputs[len(program.inputs) - kept_last :])
    return replace(program, inputs=tuple(tensor for tensor in program.inputs if tensor in read))
