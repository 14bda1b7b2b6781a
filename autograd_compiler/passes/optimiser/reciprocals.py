"""Division by a value that is the same along some axis, as one division and many products.

`X[n,d] / s[n]` becomes `X[n,d] * (1/s[n])` only if `1/s[n]` is known not to overflow, and only if
nothing rounds or compares the result: `49 * (1/49)` is less than 1. Nor may it decide a sign:
`1 - 10 * (1/10)` is negative once fused, and has no square root.
"""

from __future__ import annotations

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import NOUGHT, Apply, Const, Expr, Read
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.dataflow import reachable, sources
from autograd_compiler.passes.optimiser.facts import Facts
from autograd_compiler.passes.scope import DIVISIONS, Rewriter, Scope
from autograd_compiler.passes.terms import UNIT, is_condition, tensors_read

EDGE_AT_ZERO = ("sqrt", "rsqrt", "log", "**", "abs", "relu", "atan2")  # in their first argument
CHOICES = ("select", "min", "max", "clamp")
KEEP_A_ZERO = ("*", "/", "neg", *CHOICES)  # between a sum and what tests its sign
KEEP_A_TERM = ("+", "-", "neg", "abs", *CHOICES)  # between a quotient and that sum; squares too


def use_reciprocals(program: Program) -> Program:
    return _Reciprocals(program).program(program)


class _Reciprocals(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.facts = Facts()
        rounded = [node for node in walk(*program.statements) if _jumps(node)]
        self._exact_parts = {*walk(*rounded), *_deciding_signs(program)}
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


def _deciding_signs(program: Program) -> list[Expr]:
    """The quotients that may cancel exactly against another term, where the sign left matters."""
    bodies = {each.tensor: each.body for each in program.definitions}
    facts = Facts()
    for definition in program.definitions:
        facts.learn(definition)

    def parts(value: Expr, through: tuple[str, ...]) -> tuple[Expr, ...]:
        if isinstance(value, Read) and value.tensor in bodies:
            return (bodies[value.tensor],)
        if not isinstance(value, Apply):
            return ()
        is_square = value.op == "*" and value.args[0] is value.args[1]
        return value.args if is_square or value.op in through else ()

    operations = [node for node in walk(*program.statements) if isinstance(node, Apply)]
    tested = [node.args[0] for node in operations if node.op in EDGE_AT_ZERO]
    tested += [arg for node in operations if is_condition(node) for arg in node.args]
    sums: list[Expr] = [
        node
        for node in reachable(tested, lambda value: parts(value, KEEP_A_ZERO))
        if isinstance(node, Apply) and node.op in ("+", "-") and facts.least(node) < 0
    ]
    terms = reachable(sums, lambda value: parts(value, KEEP_A_TERM))
    return [term for term in terms if isinstance(term, Apply) and term.op == "/"]


def _jumps(node: Node) -> bool:
    """Whether the node's value can jump when an operand is off by one rounding."""
    if not isinstance(node, Apply):
        return isinstance(node, ix.Lookup)
    if is_condition(node):
        return node.op not in ("&&", "||", "!") and NOUGHT not in node.args
    return node.op == "floor" or node.op in DIVISIONS
