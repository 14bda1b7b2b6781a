"""Carries "this branch is not taken" from one statement to another.

After `L[i] = log(X[i]); Y[i] = select(X[i] > 1, L[i], 0)`, the stored `dL` is 0 where `X` is, and
`dL[i]/X[i]` would be `0/0`. So `dL` is read under the guards of its terms, `X[i] > 1`. A tangent
meets the same the other way round: `R[i] = relu(X[i]); Y[i] = sqrt(R[i])`.

Testing `dL[i] != 0` would be shorter, but it would lose the slope in `dL` that a second derivative
needs, and would turn the NaN of `sqrt(x)*sqrt(x)` at 0 into a wrong 0. Guards are carried only to
where a slope may not be finite, and never into a contraction, whose inner loop must stay bare.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Apply, Const, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.ir.sets import any_of
from autograd_compiler.passes.build import Names, define_total
from autograd_compiler.passes.dataflow import reachable
from autograd_compiler.passes.derivatives.linear import operands
from autograd_compiler.passes.guards import guarded, is_arithmetic, peel, safe_to_test
from autograd_compiler.passes.optimiser.facts import TINY, Facts
from autograd_compiler.passes.terms import UNIT, contains, printed_length, total

LONGEST_CONDITION = 48  # a longer one is stored, or each statement would repeat the last one's
LARGEST_EPSILON = 1e-3


def after_steep_slopes(program: Program) -> set[Tensor]:
    """The tensors whose gradients must keep their guards."""
    found: set[Tensor] = set()
    for definition, parts, steep in _survey(program):
        if steep or any(isinstance(part, Read) and part.tensor in found for part in parts):
            found.add(definition.tensor)
    return found


def before_steep_slopes(program: Program) -> dict[Tensor, set[Tensor]]:
    """For each tensor, those of its operands whose tangents it must read under their guards."""
    found: dict[Tensor, set[Tensor]] = {}
    wanted: set[Tensor] = set()
    for definition, parts, steep in reversed(list(_survey(program))):
        exposed = parts if definition.tensor in wanted else []
        reads = (node for node in (*exposed, *reachable(steep, operands)) if isinstance(node, Read))
        found[definition.tensor] = {read.tensor for read in reads}
        wanted |= found[definition.tensor]
    return found


def where_any_counts(
    tensor: Tensor, indices: tuple[str, ...], terms: Sequence[Expr], names: Names
) -> tuple[list[Definition], Expr]:
    """A condition that fails only where no term counts, after the definitions that it reads."""
    counts = list(dict.fromkeys(map(_count, terms)))
    if not counts or UNIT in counts:
        return [], ex.TRUE
    parts = list(map(peel, counts))
    if all(value is UNIT for _, value in parts):
        condition = any_of(ex.all_of(guards) for guards, _ in parts)
        if printed_length(condition) <= LONGEST_CONDITION:
            return [], condition
    stored = define_total(names.like(tensor, f"{tensor.name}_terms"), indices, counts, names)
    return stored, ex.apply(">", stored[-1].element, 0)


def _count(term: Expr) -> Expr:
    """A number that is 0 only where guards rule out all of the term."""

    @cache
    def count(node: Expr) -> Expr:
        guards, value = peel(node)
        return guarded(guards, unguarded_count(value) if contains(value, Reduce) else UNIT)

    def unguarded_count(node: Expr) -> Expr:
        match node:
            case Apply("neg" | "*" | "/", (change, *_)):
                return count(change)
            case Apply("+" | "-", args):
                counts = list(map(count, args))
                return UNIT if UNIT in counts else total(counts)
            case Reduce("sum", axes, body):
                guards, inner = peel(count(body))
                summed = {axis.name for axis in axes}  # a window's edges are not worth a count
                outside = [guard for guard in guards if guard.free.isdisjoint(summed)]
                can_leave = safe_to_test(outside, {}) == outside
                if inner is UNIT and all(map(is_arithmetic, guards)) and can_leave:
                    return guarded(outside, UNIT)
                return Reduce("sum", axes, guarded(guards, inner))
        return UNIT

    return count(term)


class _TrustingEpsilons(Facts):
    """Takes `variance + 1e-5` and `sum[d](X[d]**2) + eps` to be positive, as their author does.

    Guards would cost a norm one more pass. Misplaced trust can leave a NaN, but no wrong number.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.scalars = {tensor[()] for tensor in program.inputs if not tensor.shape}

    def least(self, value: Expr) -> float:
        if isinstance(value, Apply) and value.op == "+":
            for rest, added in (value.args, value.args[::-1]):
                is_small = isinstance(added, Const) and 0 < added.value <= LARGEST_EPSILON
                if is_small or added in self.scalars and super().least(rest) >= 0:
                    return TINY
        return super().least(value)


def _survey(program: Program) -> Iterator[tuple[Definition, list[Expr], list[Expr]]]:
    """Each definition, the parts that guards are carried to, and those of them that are steep."""
    facts = _TrustingEpsilons(program)
    for definition in program.definitions:
        body = definition.body
        parts = reachable([body], operands)
        steep = [part for part in parts if _is_steep(part, facts)]
        if reductions := [part for part in parts if isinstance(part, Reduce)]:
            if any(_is_contraction(reduction, steep) for reduction in reductions):
                parts = steep = []
            parts, steep = ([p for p in some if p.free >= body.free] for some in (parts, steep))
        yield definition, parts, steep
        facts.learn(definition)


def _is_contraction(node: Reduce, steep: list[Expr]) -> bool:
    """Whether its terms outnumber the elements of each read and each steep part in it."""
    if isinstance(node.body, Reduce):
        return False  # the inner one decides
    for part in reachable([node.body], operands):
        is_whole = isinstance(part, Read) and all(len(at.free) <= 1 for at in part.subscripts)
        if part.free == node.body.free and (is_whole or part in steep):
            return False
    return True


def _is_steep(node: Expr, facts: Facts) -> bool:
    """Whether the value or a slope may be infinite or NaN, for arguments of ordinary size."""
    if not isinstance(node, Apply) or not contains(node, Read):
        return False
    match node.op, node.args:
        case "/", (_, divisor):
            return contains(divisor, Read) and not facts.is_positive(divisor)
        case "**", (_, Const(power)) if power >= 0 and power.is_integer():
            return False
        case "**", (_, ex.IndexValue()):
            return False
        case "sqrt" | "rsqrt" | "log" | "**", (argument, *_):
            return not facts.is_positive(argument)
        case "log1p", (argument,):
            return facts.least(argument) <= -1
        case "exp" | "expm1", (exponent,):
            return not facts.is_shifted(exponent)
    return node.op == "atan2"
