"""Simplification that keeps a program readable: the same statements, with less in them.

It folds constants, applies the table of rules, folds what the ranges decide, sees through
definitions that only name a number or rearrange another tensor, and drops what is dead.
"""

from __future__ import annotations

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten
from autograd_compiler.ir.expr import Apply, Const, Expr, IndexValue, Read, Reduce, Tensor
from autograd_compiler.ir.mutator import substitute
from autograd_compiler.ir.ops import REDUCTIONS
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.ir.sets import negate
from autograd_compiler.passes.dataflow import prune, write_outputs_directly
from autograd_compiler.passes.guards import is_scatter
from autograd_compiler.passes.optimiser.facts import Facts
from autograd_compiler.passes.optimiser.rules import RULES, Rule, RuleSet, folded
from autograd_compiler.passes.scope import Rewriter, Scope
from autograd_compiler.passes.terms import contains, element_at, is_condition

_FOLDABLE = (ix.Quotient, ix.Remainder, ix.Extreme, ix.Checked)


def simplify(program: Program, *, integer_data: bool = False) -> Program:
    """`integer_data` says that the program will run on `int`, where every function rounds."""
    return Simplifier(integer_data).program(program)


def is_view(definition: Definition) -> bool:
    """Whether a read of the tensor is never simpler than what it stands for."""
    body = definition.body
    if isinstance(body, Read):
        return not any(contains(at, *_FOLDABLE, ix.Lookup) for at in body.subscripts)
    return isinstance(body, Const)


def keeps_checks(definition: Definition, read: Read) -> bool:
    """Whether the read's subscripts are still checked once the definition stands in for it."""
    if not contains(read, ix.Checked):
        return True
    pairs = zip(definition.indices, read.subscripts, strict=True)
    return all(name in definition.body.free or not contains(at, ix.Checked) for name, at in pairs)


class Simplifier(Rewriter):
    def __init__(self, integer_data: bool, rules: tuple[Rule, ...] = RULES) -> None:
        super().__init__()
        self.integer_data = integer_data
        self.rules = RuleSet(rules, integer_data)
        self.facts = Facts()
        self._views: dict[Tensor, Definition] = {}

    def program(self, program: Program) -> Program:
        self._done.clear()
        self._views.clear()
        self.facts = Facts()  # a name may have come to mean another tensor
        return write_outputs_directly(prune(super().program(prune(program))))

    def definition(self, node: Definition) -> Definition:
        node = super().definition(node)
        self.facts.learn(node)
        if is_view(node) and node.tensor.integer == ex.is_integer(node.body):
            self._views[node.tensor] = node
        return node

    def rewrite(self, node: Expr, scope: Scope) -> Expr:
        result = self._step(node, scope)
        return node if result is node else self.visit(result, scope)

    def _step(self, node: Expr, scope: Scope) -> Expr:
        if scope.guards and is_condition(node) and node is not ex.TRUE and node is not ex.FALSE:
            if node in scope.guards:
                return ex.TRUE
            if negate(node) in scope.guards:
                return ex.FALSE
        match node:
            case Apply():
                return self._operation(node)
            case Reduce():
                return _reduction(node, scope)
            case Read(tensor, _) if tensor in self._views:
                if keeps_checks(self._views[tensor], node):
                    return element_at(self._views[tensor], node)
        if isinstance(node, ex.Constraint) or contains(node, *_FOLDABLE):
            return Tighten(scope.ranges).expr(node)
        return node

    def _operation(self, node: Apply) -> Expr:
        if node.op != "select":  # whose branches may be integers
            node = Apply(node.op, tuple(map(_as_number, node.args)))
        numbers = [arg.value for arg in node.args if isinstance(arg, Const)]
        if len(numbers) == len(node.args) and (
            result := folded(node.op, numbers, self.integer_data)
        ):
            return result
        return self.rules.apply(node, self.facts)


def _as_number(value: Expr) -> Expr:
    if isinstance(value, IndexValue) and abs(value.index.value or 0) < 2**31:
        return value if value.index.value is None else Const(float(value.index.value))
    return value


def _reduction(node: Reduce, scope: Scope) -> Expr:
    axes: list[ex.Axis] = []
    for axis in node.axes:
        foldable = contains(axis, *_FOLDABLE)
        axes.append(Tighten(scope.enter(axes).ranges).axis(axis) if foldable else axis)
    node = Reduce(node.op, tuple(axes), node.body)
    if ex.is_integer(node):
        return node
    identity = Const(REDUCTIONS[node.op].identity)
    is_empty = any(axis.extent.value is not None and axis.extent.value <= 0 for axis in axes)
    if is_empty or node.body is identity:
        return identity
    if any(axis.extent is ix.ONE for axis in axes) and not is_scatter(node):
        return _without_unit_axis(node)
    return node


def _without_unit_axis(node: Reduce) -> Expr:
    """`sum[j, k in 3:4](X[j,k])` is `sum[j](X[j,3])`."""
    place = next(n for n, axis in enumerate(node.axes) if axis.extent is ix.ONE)
    outer, unit, inner = node.axes[:place], node.axes[place], node.axes[place + 1 :]
    rest = Reduce(node.op, inner, node.body) if inner else node.body
    rest = substitute(rest, {unit.name: unit.start})
    if inner and isinstance(rest, Reduce):
        return Reduce(node.op, outer + rest.axes, rest.body)
    return Reduce(node.op, outer, rest) if outer else rest
