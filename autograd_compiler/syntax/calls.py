"""Expands a call: the callee's definitions, with the caller's tensors, sizes and leading axes."""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.errors import ProgramError
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import BindSizes, substitute
from autograd_compiler.ir.program import Definition, Scan, Statement
from autograd_compiler.ir.renaming import Rename, bound_names, fresh_names
from autograd_compiler.syntax import needs
from autograd_compiler.syntax.build import Builder, Workshop
from autograd_compiler.syntax.checks import decide_checks
from autograd_compiler.syntax.needs import Need
from autograd_compiler.syntax.terms import Fold, Invoke, Operation, Real, Term, Whole

View = tuple[tuple[str, ...], Expr]  # indices, and the element at them


def expand_call(call: Invoke, shop: Workshop) -> list[Statement]:
    program, builder = call.callee, Builder(shop).inside(call.loops)
    axes = builder.axes(call.loops)
    leading, extents = tuple(axis.name for axis in axes), tuple(axis.stop for axis in axes)
    sizes = {name: shop.sizes.index(value) for name, value in call.sizes.items()}
    _require(call, sizes, shop)
    if shop.steps and any(isinstance(statement, Scan) for statement in program.statements):
        labels = [(call.span, f"`{program.name}` has a `scan`"), (shop.steps.time.span, "")]
        raise ProgramError("a `scan` cannot hold a `scan`", labels, "move the call out")

    results = [shop.tensors[target.variable] for target in call.targets]
    for target, result, output in zip(call.targets, results, program.outputs, strict=True):
        if result.integer and not output.integer:
            hint = "convert it where it is a subscript, with `int(…)`"
            labels = [(target.span, f"`{program.name}` gives real numbers")]
            raise ProgramError(f"`{target.variable.name}` must hold integers", labels, hint)
    tensors = dict(zip(program.outputs, results, strict=True))
    statements: list[Statement] = []

    def new_tensor(own: Tensor) -> Tensor:
        shape = extents + tuple(map(BindSizes(sizes).index, own.shape))
        return Tensor(shop.new_name(f"{results[0].name}_{own.name}"), shape, own.integer)

    views: dict[Tensor, View] = {}
    for argument in call.arguments:
        inner = builder.inside(argument.loops)
        names = tuple(inner.names[loop] for loop in argument.loops)
        value = inner.typed(argument.value, argument.parameter.integer)
        if not _is_view(argument.value):
            statements.append(Definition(new_tensor(argument.parameter), leading + names, value))
            value = statements[-1].definitions[0].element
        views[argument.parameter] = names, value
    for definition in program.definitions:
        if definition.tensor not in tensors:
            tensors[definition.tensor] = new_tensor(definition.tensor)

    own = bound_names(program)
    rename = Rename(fresh_names(own.intersection(leading), own.union(leading)), {})
    expand = _Expand(sizes, leading, tensors, views)
    return statements + [expand.statement(rename.statement(s)) for s in program.statements]


def _is_view(term: Term) -> bool:
    """A number or a slice, padded or not, is read where it lies. `relu(H)` is computed once."""
    if isinstance(term, Operation) and term.op == "pad":
        return _is_view(term.args[1])
    if isinstance(term, Operation) and term.op == "neg":
        return isinstance(term.args[0], Real | Whole)
    return not isinstance(term, Operation | Fold)


def _require(call: Invoke, sizes: dict[str, Index], shop: Workshop) -> None:
    name, bind = call.callee.name, BindSizes(sizes)
    for size, value in sizes.items():
        is_passed = size not in call.callee.sizes  # a literal is put in beforehand
        hint = f"for any integer, write `{size}: int` in the header" if is_passed else None
        shop.require_natural(value, f"the size `{size}` of `{name}`", call.span, hint)
    for need in call.callee.requirements:
        assert isinstance(need, Need)
        need = replace(need, notes=(*need.notes, (call.span, ("in this call",))))
        shop.require(needs.rewritten(need, bind))


class _Expand(BindSizes):
    def __init__(
        self,
        sizes: dict[str, Index],
        leading: tuple[str, ...],
        tensors: dict[Tensor, Tensor],
        views: dict[Tensor, View],
    ) -> None:
        super().__init__(sizes)
        self.leading, self.tensors, self.views = leading, tensors, views

    def rewrite_expr(self, node: Expr) -> Expr:
        if not isinstance(node, ex.Read):
            return super().rewrite_expr(node)
        subscripts = [self.index(subscript) for subscript in node.subscripts]
        if node.tensor in self.tensors:
            return self.tensors[node.tensor][(*map(ix.var, self.leading), *subscripts)]
        names, value = self.views[node.tensor]
        return substitute(value, dict(zip(names, subscripts, strict=True)))

    def definition(self, node: Definition) -> Definition:
        expanded = Definition(
            self.tensors[node.tensor], self.leading + node.indices, self.expr(node.body)
        )
        return decide_checks(expanded, ProgramError)
