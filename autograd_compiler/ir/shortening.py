"""Splits a statement whose text would be far longer or deeper than the statement itself.

An expression shares its parts, and text cannot: the gradient of 60 nested `tanh`s spells the
innermost one 60 times. So such a part gets a statement of its own before it is printed.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cache

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Definition, Program, Scan, Statement

_LONG = 400  # operations in the text of one statement
_SHORT = 4  # a part with no more operations than this is spelt out again
_DEEP = limits.NESTING // 4


def shortened(program: Program) -> Program:
    taken = {*program.sizes, *(tensor.name for tensor in program.tensors)}
    statements: list[Statement] = []
    for statement in program.statements:
        parts = [part for whole in statement.definitions for part in _split(whole, taken)]
        if isinstance(statement, Scan):
            statements.append(statement.replace(definitions=tuple(parts)))
        else:
            statements += parts
    return replace(program, statements=tuple(statements))


def _split(whole: Definition, taken: set[str]) -> list[Definition]:
    @cache
    def measure(node: Expr) -> tuple[int, int]:
        """Its operations, written out in full, and its depth."""
        if not isinstance(node, ex.Apply):
            return 0, 0
        lengths, depths = zip(*map(measure, node.args), strict=True)
        return 1 + sum(lengths), 1 + max(depths)

    length, depth = measure(whole.body)
    if length <= _LONG and depth <= _DEEP:
        return [whole]
    uses = Counter(part for node in walk(whole.body) for part in node.children)
    movable, parts = _always_evaluated(whole.body), list[Definition]()

    @cache
    def shorten(node: Expr) -> Expr:
        if not isinstance(node, ex.Apply):
            return node
        short = ex.Apply(node.op, tuple(map(shorten, node.args)))
        length, depth = measure(short)
        is_real = not (OPS[node.op].condition or ex.is_integer(node))
        if node in movable and is_real and (uses[node] > 1 and length > _SHORT or depth > _DEEP):
            name = f"{whole.tensor.name}_{len(parts) + 1}"
            while name in taken:
                name += "_"
            taken.add(name)
            parts.append(Definition(Tensor(name, whole.tensor.shape), whole.indices, short))
            return parts[-1].element
        return short

    body = shorten(whole.body)
    return [*parts, whole.replace(body=body)]


def _always_evaluated(body: Expr) -> set[Expr]:
    """The operations that no condition guards, so that their reads are in range."""
    found: set[Expr] = set()
    waiting = [body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ex.Apply) and node not in found:
            found.add(node)
            waiting += node.args[:1] if node.op in ("select", "&&", "||") else node.args
    return found - {body}
