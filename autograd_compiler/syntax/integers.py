"""Integer arithmetic in the source, and which tensors hold integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from autograd_compiler import limits
from autograd_compiler.errors import ProgramError, Span
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.node import Node
from autograd_compiler.syntax.terms import (
    Assign,
    Block,
    Counter,
    Element,
    Fold,
    Operation,
    Real,
    Term,
    Variable,
    Whole,
)

ARITHMETIC: dict[str, Callable[..., Index]] = {
    "+": Index.__add__,
    "-": Index.__sub__,
    "*": Index.__mul__,
    "//": Index.__floordiv__,
    "%": Index.__mod__,
    "neg": Index.__neg__,
    "min": ix.minimum,
    "max": ix.maximum,
    "abs": lambda x: ix.maximum(x, -x),
    "clamp": lambda x, low, high: ix.minimum(ix.maximum(x, low), high),
}


def calculate(op: str, args: Sequence[Index], span: Span) -> Index:
    if op in ("//", "%") and args[1] is ix.ZERO:
        raise ProgramError("this divides an integer by zero", [(span, "")])
    result = ARITHMETIC[op](*args)
    check_length(result, span)
    largest = max([abs(result.offset), *(abs(n) for _, n in result.terms)])
    limits.check(largest, limits.INTEGER, "an integer", span, "write `2.0` for a real number")
    return result


def check_length(index: Index, span: Span) -> None:
    """Proofs, and the C, take time by the length of an integer expression written out in full."""

    @cache
    def length(node: Node) -> int:
        if isinstance(node, ix.Lookup):
            return 1
        if isinstance(node, Index):  # a proof tries both sides of each `min` and `max` in a sum
            cases = 1 << max(sum(isinstance(atom, ix.Extreme) for atom, _ in node.terms) - 1, 0)
            return cases * sum(map(length, node.children))
        return max(1, sum(map(length, node.children)))

    hint = "declare a shape, or compute a part of it in a statement of its own"
    limits.check(length(index), limits.INTEGER_TERMS, "terms in an integer expression", span, hint)


def to_index(whole: Term, leaf: Callable[[Term], Index]) -> Index:
    """A subscript, bound or extent. `leaf` gives the value of an index, and of what is data."""

    def convert(term: Term) -> Index:
        if isinstance(term, Whole):
            return term.index
        if isinstance(term, Operation) and term.op in ARITHMETIC:
            return calculate(term.op, [convert(arg) for arg in term.args], term.span)
        if isinstance(term, Counter | Element) or _converts(term) or _choices(term):
            return leaf(term)
        hint = f"write `int({whole.span.source})`, which floors"
        if isinstance(term, Operation) and term.op == "/":
            hint = "`/` is real division; `//` divides and floors"
        elif isinstance(term, Real) and term.value.is_integer():
            is_small = abs(term.value) < limits.INTEGER
            hint = f"write `{int(term.value)}`" if is_small else "an integer must be below 2**62"
        labels = [(term.span, "this is a real number")]
        raise ProgramError("an integer is needed here", labels, hint)

    return convert(whole)


def _converts(term: Term) -> bool:
    return isinstance(term, Operation | Fold) and term.op in ("int", "argmax", "argmin")


def _choices(term: Term) -> Sequence[Term]:
    is_choice = isinstance(term, Operation) and term.op in ("select", "pad")
    return term.args[-2:] if is_choice else ()


def _operands(term: Term) -> Iterator[Term]:
    """What must be integers for the term to be one."""
    is_arithmetic = isinstance(term, Operation) and term.op in ARITHMETIC
    parts = term.args if is_arithmetic else _choices(term)
    if not parts:
        yield term
    for part in parts:
        yield from _operands(part)


def require_integers(term: Term) -> list[Variable]:
    """Makes integer tensors of those that an integer expression reads, and returns the new ones."""
    reads = (part.variable for part in _operands(term) if isinstance(part, Element))
    changed = [variable for variable in dict.fromkeys(reads) if not variable.integer]
    for variable in changed:
        variable.integer = True
    return changed


def computes_integer(term: Term) -> bool:
    """Whether `int`, `argmax` or `argmin` computes it, with only integer arithmetic after."""
    operands = list(_operands(term))
    return any(map(_converts, operands)) and all(
        _converts(part)
        or isinstance(part, Whole | Counter)
        or (isinstance(part, Element) and part.variable.integer)
        for part in operands
    )


def spread_integers(blocks: Sequence[Block]) -> None:
    """In `next[n] = ids[n] + 1; Y[n] = X[next[n]]`, `next` holds integers, and so `ids` does."""
    steps = (step for block in blocks for step in block.steps if isinstance(step, Assign))
    values = {step.target.variable: step.value for step in steps}
    waiting = [variable for variable in values if variable.integer]
    while waiting:
        if value := values.get(waiting.pop()):
            waiting += require_integers(value)
