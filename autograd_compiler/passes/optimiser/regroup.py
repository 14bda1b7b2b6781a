"""Regrouping sums and products, where the cost model says that it saves arithmetic.

Only `+` and `*` are regrouped. A difference and a quotient each stay whole, because `(x - m) + e`
and `(a/b) / b` are grouped so on purpose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations, permutations

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Const, Expr, Reduce, apply
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import is_scatter
from autograd_compiler.passes.optimiser.simplify import Simplifier
from autograd_compiler.passes.scope import Rewriter, Scope
from autograd_compiler.passes.terms import chain, factors, is_delicate, is_plain, product, total

MOST_PERMUTED_AXES = 4


def factor(program: Program, model: Model, integer_data: bool) -> Program:
    """Takes out common factors, of terms and of sums alike, and merges factors that pair up."""
    return _Factoriser(model, Simplifier(integer_data)).program(program)


def associate(program: Program, model: Model) -> Program:
    """Lets the operands with fewer indices meet first: `(A+s) + (B+t)` is `(A+B) + (s+t)`."""
    return _Associator(model).program(program)


class _Factoriser(Rewriter):
    def __init__(self, model: Model, simplifier: Simplifier) -> None:
        super().__init__()
        self.model, self.simplifier = model, simplifier

    def definition(self, node: Definition) -> Definition:
        node = super().definition(node)
        self.simplifier.facts.learn(node)
        return node

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case Apply("+", _):
                return self._paired(node, scope, chain(node, "+"), total, self._added)
            case Apply("-", (left, right)):
                merged = self._merged("-", left, right, scope)
                return merged if merged and self._is_no_worse(merged, node, scope) else node
            case Apply("*", _):
                return self._paired(node, scope, chain(node, "*"), product, self._multiplied)
        return node

    def _paired(
        self,
        node: Expr,
        scope: Scope,
        operands: list[Expr],
        join: Callable[[list[Expr]], Expr],
        merge: Callable[[Expr, Expr, Scope], Expr | None],
    ) -> Expr:
        """Merges the first two operands that gain by it, wherever they stand."""
        for first, second in combinations(range(len(operands)), 2):
            if merged := merge(operands[first], operands[second], scope):
                rest = [*operands[:first], merged, *operands[first + 1 :]]
                result = join(rest[:second] + rest[second + 1 :])
                if self._is_no_worse(result, node, scope):
                    return self.rewrite(result, scope)
        return node

    def _is_no_worse(self, new: Expr, old: Expr, scope: Scope) -> bool:
        return self.model.least_work(new, scope) <= self.model.least_work(old, scope)

    def _multiplied(self, left: Expr, right: Expr, scope: Scope) -> Expr | None:
        if is_plain(left) or is_plain(right):
            return None
        pair = Apply("*", (left, right))
        merged = self.simplifier.rules.apply(pair, self.simplifier.facts)
        return None if merged is pair else merged

    def _added(self, left: Expr, right: Expr, scope: Scope) -> Expr | None:
        return self._merged("+", left, right, scope)

    def _merged(self, op: str, left: Expr, right: Expr, scope: Scope) -> Expr | None:
        """`left op right` with a common factor taken out, if they have one."""
        if isinstance(left, Reduce) and isinstance(right, Reduce):
            inner = scope.enter(left.axes)
            for body in _bodies_over(right, left):
                plain = self.simplifier.visit(apply(op, left.body, body), inner)
                if (merged := self.visit(plain, inner)) is not plain:
                    return Reduce("sum", left.axes, merged)
            return None
        ours, theirs = factors(left), factors(right)
        common = [part for part in ours if part in theirs and not isinstance(part, Const)]
        if not common or is_delicate(ours) or is_delicate(theirs):
            return None
        rests = [[part for part in side if part not in common] for side in (ours, theirs)]
        if all(isinstance(part, Const) for rest in rests for part in rest):
            numbers = [part.value for rest in rests for part in rest if isinstance(part, Const)]
            if op == "-" or any(number < 0 for number in numbers):
                return None  # `2*x - x` is NaN where `x` is infinite
        bracket = self.rewrite(apply(op, *map(product, rests)), scope)
        return self.simplifier.visit(product([*common, bracket]), scope)


def _bodies_over(node: Reduce, other: Reduce) -> Iterator[Expr]:
    """The body of one sum in terms of another's indices, for each way that their ranges match."""
    if not node.op == other.op == "sum" or is_scatter(node) or is_scatter(other):
        return
    if len(node.axes) != len(other.axes):
        return
    is_box = len(node.axes) <= MOST_PERMUTED_AXES and not any(axis.free for axis in node.axes)
    for axes in permutations(node.axes) if is_box else [node.axes]:
        pairs = list(zip(axes, other.axes, strict=True))
        same_names = all(ours.name == theirs.name for ours, theirs in pairs)
        if not (is_box or same_names or len(axes) == 1):
            continue
        if all(ours.replace(name=theirs.name) is theirs for ours, theirs in pairs):
            yield substitute(node.body, {ours.name: ix.var(theirs.name) for ours, theirs in pairs})


class _Associator(Rewriter):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        if not isinstance(node, Apply) or node.op not in ("+", "*"):
            return node
        operands = chain(node, node.op)
        if len(operands) < 3 or sum(operand.free != node.free for operand in operands) < 2:
            return node
        if is_delicate(operands):
            return node

        def size(pair: tuple[int, int]) -> float:
            return self.model.box(operands[pair[0]].free | operands[pair[1]].free, scope)

        while len(operands) > 1:
            first, second = min(combinations(range(len(operands)), 2), key=size)
            operands[first] = apply(node.op, operands[first], operands[second])
            del operands[second]
        work = self.model.least_work
        return operands[0] if work(operands[0], scope) < work(node, scope) else node
