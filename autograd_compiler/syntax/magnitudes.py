"""Refuses tensors and integers that would not fit the 64-bit arithmetic of the generated code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod

from autograd_compiler import limits
from autograd_compiler.errors import Span
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.program import Definition


def check_elements(name: str, shape: Sequence[int | None], span: Span | None) -> None:
    """An extent that is not known yet, or is 0, counts as 1: strides must fit too."""
    elements = prod(extent or 1 for extent in shape)
    limits.check(elements, limits.ELEMENTS, f"elements in `{name}`", span)
    limits.check(len(shape), limits.RANK, f"axes of `{name}`", span)


def check_magnitudes(definition: Definition, span: Span | None) -> None:
    """Sizes that are not known yet, and data, count as 1."""
    tensor = definition.tensor
    check_elements(tensor.name, [extent.value for extent in tensor.shape], span)
    reach: dict[str, int] = {}

    @cache
    def largest(node: Node) -> int:
        match node:
            case ix.Index(terms, offset):
                return abs(offset) + sum(abs(n) * largest(atom) for atom, n in terms)
            case ix.Var(name):
                return reach.get(name, 1)
            case ix.Product(factors):
                return prod(map(largest, factors))
            case ix.Quotient(dividend, divisor):
                return largest(dividend) // (divisor.value or 1) + 1
            case ix.Remainder(_, extent) | ix.Checked(_, extent):
                return largest(extent)
            case ix.Extreme(_, left, right):
                return max(largest(left), largest(right))
        return 1

    what, hint = f"an integer in `{tensor.name}`", "for real arithmetic, start with `1.0 *`"
    for node in walk(*definition.axes, definition.body):  # an axis comes before its uses
        if isinstance(node, Axis):
            reach[node.name] = max(largest(node.start), largest(node.stop))
            largest.cache_clear()
        elif isinstance(node, ix.Index):
            limits.check(largest(node), limits.INTEGER, what, span, hint)
