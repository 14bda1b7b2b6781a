"""A `def` of scalars, such as `def gelu(x) -> y`, is used as a built-in function is.

Its call becomes one expression where it stands. So it may be under a reduction, and is neither
evaluated nor differentiated in a branch that `select` does not take. Any other call becomes
statements of its own (`calls`).
"""

from __future__ import annotations

from collections.abc import Sequence

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Program


def is_formula(callee: Program) -> bool:
    """A long one is not, or `def`s that each call the last twice would double without limit."""
    if callee.sizes or len(callee.outputs) > 1 or any(t.shape or t.integer for t in callee.tensors):
        return False
    reduces = any(isinstance(part, ex.Reduce) for part in walk(*callee.statements))
    return not reduces and count_operations(callee) <= limits.NESTING


def count_operations(callee: Program) -> int:
    return sum(isinstance(part, ex.Apply) for part in walk(*callee.statements))


def formula_at(callee: Program, arguments: Sequence[Expr]) -> Expr:
    put_in = _PutIn(dict(zip(callee.inputs, arguments, strict=True)))
    for definition in callee.definitions:
        put_in.values[definition.tensor] = put_in.expr(definition.body)
    return put_in.values[callee.outputs[0]]


class _PutIn(Mutator):
    def __init__(self, values: dict[Tensor, Expr]) -> None:
        super().__init__()
        self.values = values

    def rewrite_expr(self, node: Expr) -> Expr:
        return self.values[node.tensor] if isinstance(node, ex.Read) else super().rewrite_expr(node)
