"""Taking expressions apart, measuring them, and putting them together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import NOUGHT, Apply, Const, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Definition

UNIT = Const(1.0)
LONGEST_CHAIN = 24  # the most operands of one sum or product that are regrouped together
LONGEST_TOTAL = 16  # a longer sum is added up in halves, so that no expression gets deep
EXTREME = 1e12
MOST_FACTORS = 100  # that are looked for in a product: one for each index, and to spare

_remembered = lru_cache(maxsize=1 << 16)


@_remembered
def tensors_read(node: Node) -> frozenset[Tensor]:
    own = frozenset((node.tensor,) if isinstance(node, Read) else ())
    return own.union(*map(tensors_read, node.children))


@_remembered
def printed_length(node: Node) -> int:
    """The number of values in the node, a shared one counting each time that it is printed."""
    return isinstance(node, Expr) + sum(map(printed_length, node.children))


@_remembered
def depth(node: Node) -> int:
    return isinstance(node, Expr | ix.Atom) + max(map(depth, node.children), default=0)


@_remembered
def _kinds(node: Node) -> frozenset[type]:
    return frozenset((type(node),)).union(*map(_kinds, node.children))


def contains(node: Node, *kinds: type) -> bool:
    return not _kinds(node).isdisjoint(kinds)


def reads_in(node: Node) -> list[Read]:
    return [part for part in walk(node) if isinstance(part, Read)]


def element_at(definition: Definition, read: Read) -> Expr:
    """What a read of the definition's tensor stands for."""
    pairs = zip(definition.indices, read.subscripts, strict=True)
    return substitute(definition.body, {name: at for name, at in pairs if at.bare != name})


def is_condition(value: Expr) -> bool:
    return isinstance(value, ex.Constraint) or isinstance(value, Apply) and OPS[value.op].condition


def is_positional(value: Expr) -> bool:
    """Whether this is a condition on indices and sizes alone, which loop bounds can absorb."""
    if isinstance(value, Apply):
        return value.op in ("&&", "||", "!") and all(map(is_positional, value.args))
    return isinstance(value, ex.Constraint) and not contains(value, ix.Lookup)


def is_plain(value: Expr) -> bool:
    """Whether the value takes no arithmetic: a number, a read or a padded read."""
    if isinstance(value, Apply) and value.op == "select":
        return is_positional(value.args[0]) and all(map(is_plain, value.args[1:]))
    return isinstance(value, Const | ex.IndexValue | Read)


def chain(value: Expr, op: str, longest: int = LONGEST_CHAIN) -> list[Expr]:
    """The operands of a nest of `op`, left to right. A square such as `x*x` stays whole."""
    found: list[Expr] = []
    pending = [value]
    while pending:
        part = pending.pop()
        is_link = isinstance(part, Apply) and part.op == op and part.args[0] is not part.args[1]
        if is_link and len(found) + len(pending) + 1 < longest:
            pending.extend(reversed(part.children))  # type: ignore[arg-type]
        else:
            found.append(part)
    return found


def factors(value: Expr) -> list[Expr]:
    """The factors of a product, with -1 for each negation. A quotient is one factor."""
    found: list[Expr] = []
    for factor in chain(value, "*", MOST_FACTORS):
        if isinstance(factor, Apply) and factor.op == "neg":
            found += [Const(-1.0), *factors(factor.args[0])]
        else:
            found.append(factor)
    return found


def is_delicate(operands: list[Expr]) -> bool:
    """Whether a product must keep its order, because a factor repeats or is an extreme number.

    `g*y*y*y`, the slope of `rsqrt`, is in range where `y*y*y` is not. So is `1e-30*x*z`.
    """
    varying = [operand for operand in operands if not isinstance(operand, Const)]
    sizes = (abs(operand.value) for operand in operands if isinstance(operand, Const))
    is_extreme = any(size > EXTREME or 0 < size < 1 / EXTREME for size in sizes)
    return is_extreme or len(set(varying)) < len(varying)


def product(operands: Iterable[Expr]) -> Expr:
    listed = list(operands)
    return reduce(Expr.__mul__, listed) if listed else UNIT


def summed(axes: Iterable[ex.Axis], body: Expr) -> Expr:
    listed = tuple(axes)
    return Reduce("sum", listed, body) if listed else body


def total(terms: Sequence[Expr]) -> Expr:
    if len(terms) > LONGEST_TOTAL:
        return total(terms[: len(terms) // 2]) + total(terms[len(terms) // 2 :])
    result = terms[0] if terms else NOUGHT
    for term in terms[1:]:
        if isinstance(term, ex.Apply) and term.op == "neg":
            result -= term.args[0]
        else:
            result += term
    return result


def addends(value: Expr) -> list[Expr]:
    """The terms of `a + b + c`, however many. Unlike `chain`, it keeps `a + (b + c)` as it is."""
    terms = []
    while isinstance(value, Apply) and value.op == "+":
        value, last = value.args
        terms.append(last)
    return [value, *reversed(terms)]


def divides(node: Node) -> bool:
    return contains(node, ix.Quotient, ix.Remainder)
