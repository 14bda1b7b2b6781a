"""Division by a value that is the same along some axis, as one division and many products.

`X[n,d] / s[n]` becomes `X[n,d] * (1/s[n])` only if `1/s[n]` is known not to overflow, and only if
nothing rounds or compares the result: `49 * (1/49)` is less than 1.
"""

from __future__ import annotations

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import NOUGHT, Apply, Const, Expr
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.dataflow import sources
from autograd_compiler.passes.optimiser.facts import Facts
from autograd_compiler.passes.scope import DIVISIONS, Rewriter, Scope
from autograd_compiler.passes.terms import UNIT, is_condition, tensors_read


def use_reciprocals(program: Program) -> Program:
    return _Reciprocals(program).program(program)


class _Reciprocals(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.facts = Facts()
        rounded = [node for node in walk(*program.statements) if _jumps(node)]
        self._exact_parts = set(walk(*rounded))
        roots = (tensor for node in rounded for tensor in tensors_read(node))
        self._exact_tensors = sources(roots, program.definitions)

    def definition(self, node: Definition) -> Definition:
        self.facts.learn(node)
        return node if node.tensor in self._exact_tensors else super().definition(node)

    def visit(self, node: Expr, scope: Scope) -> Expr:
        return node if node in self._exact_parts else super().visit(node, scope)

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case Apply("/", (dividend, divisor)) if dividend is not UNIT:
                if divisor.free < node.free and self.facts.is_invertible(divisor):
                    inverse = (
                        Const(1 / divisor.value) if isinstance(divisor, Const) else 1 / divisor
                    )
                    return dividend * inverse
        return node


def _jumps(node: Node) -> bool:
    """Whether the node's value can jump when an operand is off by one rounding."""
    if not isinstance(node, Apply):
        return isinstance(node, ix.Lookup)
    if is_condition(node):
        return node.op not in ("&&", "||", "!") and NOUGHT not in node.args
    return node.op == "floor" or node.op in DIVISIONS
