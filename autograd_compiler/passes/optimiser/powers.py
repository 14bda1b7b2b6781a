"""A power whose exponent is a short index, as in a polynomial, by multiplication.

For `k in 0:4`, `x**k` is `select(k%2 == 1, x, 1) * select(k//2 == 1, x*x, 1)`. Where the loop over
`k` is unrolled, only the products are left.
"""

from __future__ import annotations

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.bounds import bound
from autograd_compiler.ir.expr import Apply, Expr
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.program import Program
from autograd_compiler.passes.guards import is_arithmetic
from autograd_compiler.passes.scope import Rewriter, Scope
from autograd_compiler.passes.terms import printed_length, product

HIGHEST_POWER = 15
LONGEST_BASE = 16  # it is written out once for each power


def multiply_powers(program: Program) -> Program:
    return _Powers().program(program)


class _Powers(Rewriter):
    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case Apply("**", (base, ex.IndexValue(exponent))) if is_arithmetic(exponent):
                if printed_length(base) <= LONGEST_BASE and not ex.is_integer(base):
                    return _by_bits(base, exponent, scope) or node
        return node


def _by_bits(base: Expr, exponent: Index, scope: Scope) -> Expr | None:
    highest = bound(exponent, scope.ranges, upper=True)
    if not highest or highest.value is None or not 0 < highest.value <= HIGHEST_POWER:
        return None
    if not scope.proves(ex.at_least(exponent, 0)):
        return None
    parts = []
    for bit in range(highest.value.bit_length()):
        parts.append(ex.select(ex.equal(exponent // (1 << bit) % 2, 1), base, 1))
        base *= base
    return product(parts)
