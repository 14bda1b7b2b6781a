"""Hessian-vector products and Jacobians, put together from `gradient`, `tangent` and `batch`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.program import Definition, Program, Statement, fresh_name
from autograd_compiler.passes.build import Names, RenameTensors
from autograd_compiler.passes.derivatives.batch import batch
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.linear import chosen_inputs
from autograd_compiler.passes.derivatives.tangent import tangent


def hvp(program: Program, wrt: Sequence[str]) -> Program:
    """From the inputs, the outputs' gradients and the tangents of `wrt`, to the tangents of the
    gradients of `wrt`."""
    wrt = [tensor.name for tensor in chosen_inputs(program, wrt)]
    return replace(tangent(gradient(program, wrt), wrt), name=f"hvp_{program.name}")


def jacobian(program: Program, wrt: Sequence[str]) -> Program:
    """From the inputs to `dY_dX`, with the axes of `Y` and then of `X`, for each real output `Y`
    and in turn each `X` of `wrt`."""
    chosen, names = chosen_inputs(program, wrt), Names(program)
    statements: list[Statement] = []
    outputs: list[Tensor] = []
    for output in program.outputs:
        if output.integer:
            continue
        rows = _all_rows(program, output, [tensor.name for tensor in chosen])
        names.indices |= Names(rows).indices
        pairs = zip(rows.outputs, chosen, strict=True)
        renamed = {block: names.like(block, f"d{output.name}_d{x.name}") for block, x in pairs}
        outputs += renamed.values()
        for definition in rows.definitions:
            if (tensor := definition.tensor) not in renamed:
                renamed[tensor] = names.like(tensor, tensor.name)
        statements += map(RenameTensors(renamed).statement, rows.statements)
    name = f"jacobian_{program.name}"
    return replace(program, name=name, outputs=tuple(outputs), statements=tuple(statements))


def _all_rows(program: Program, output: Tensor, wrt: list[str]) -> Program:
    """The gradient of each element of `output`: a batch of gradients, seeded with the identity."""
    rows = gradient(replace(program, outputs=(output,)), wrt)
    for extent in reversed(output.shape):
        rows = batch(rows, [rows.inputs[-1].name])
        rows = BindSizes({rows.sizes[0]: extent}).program(rows)
    seed, taken = rows.inputs[-1], Names(rows).bare
    indices: list[str] = []
    for letter in "i" * len(output.shape) + "j" * len(output.shape):
        indices.append(fresh_name(letter, {*taken, *indices}))
    row, column = (
        map(ix.var, half) for half in (indices[: len(output.shape)], indices[len(output.shape) :])
    )
    identity = Definition(
        seed, tuple(indices), ex.select(ex.all_of(map(ex.equal, row, column)), 1, 0)
    )
    return replace(rows, inputs=rows.inputs[:-1], statements=(identity, *rows.statements))
