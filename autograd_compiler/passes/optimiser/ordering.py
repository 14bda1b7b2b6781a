"""Computing each output as early as its operands allow, so that they die early.

An output's memory is the caller's. A gradient program lists its results last, which would keep
every layer's activations and their gradients alive to the end.
"""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.terms import tensors_read


def hasten_outputs(program: Program) -> Program:
    outputs = set(program.outputs)
    places: dict[Tensor, int] = {}  # of the statement that each tensor's definition is, or follows
    keys = []
    for place, statement in enumerate(program.statements):
        after = place
        if isinstance(statement, Definition) and statement.tensor in outputs:
            computed = tensors_read(statement.body) & places.keys()
            if not computed <= outputs:
                after = max(places[tensor] for tensor in computed)
        places |= {each.tensor: after for each in statement.definitions}
        keys.append((after, place))
    statements = tuple(program.statements[place] for _, place in sorted(keys))
    return replace(program, statements=statements)
