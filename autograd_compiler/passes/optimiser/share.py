"""Common subexpressions and loop invariants: each gets a definition of its own.

Every reduction, every costly function, and every part that does not use all the loops around it
is cut out of its statement. Parts that are equal up to the names of their indices become one
tensor, whichever statements they came from. `inline` then puts back those not worth storing.

    Y[n,d] = exp(X[n,d]) / sum[e](exp(X[n,e]))

becomes `Y_exp[n,d] = exp(X[n,d]); Y_sum[n] = sum[e](Y_exp[n,e]); Y[n,d] = Y_exp[n,d] / Y_sum[n]`.
"""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Definition, Program, Statement
from autograd_compiler.passes.build import Names
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.optimiser.canonical import Key, canonical
from autograd_compiler.passes.optimiser.layout import layout
from autograd_compiler.passes.optimiser.simplify import is_view, keeps_checks
from autograd_compiler.passes.optimiser.tabulate import Table, tabulate
from autograd_compiler.passes.scope import Scope, descend, scope_of
from autograd_compiler.passes.terms import (
    element_at,
    is_condition,
    is_plain,
    reads_in,
    tensors_read,
)

COSTLY = OPS["/"].cost
MOST_WASTE = 4  # a part is not tabulated over a box this much bigger than what is used of it


def share(program: Program, model: Model, invariants: bool = True) -> Program:
    """Without `invariants`, cheap parts stay where they are, so that products stay flat."""
    sharer = _Sharer(program, model, invariants)
    for statement in program.statements:
        sharer.add(statement)
    return replace(program, statements=tuple(sharer.statements))


def _is_negated_read(value: Expr) -> bool:
    return isinstance(value, Apply) and value.op == "neg" and is_plain(value.args[0])


class _Sharer:
    def __init__(self, program: Program, model: Model, invariants: bool) -> None:
        self.invariants = invariants
        self.model = model
        self.statements: list[Statement] = []
        self._names = Names(program)
        self._known: dict[Key, tuple[Definition, tuple[str, ...]]] = {}
        self._views: dict[Tensor, Definition] = {}
        self._done: dict[tuple[Expr, Scope], Expr] = {}
        # Within a scan: its index, its definitions so far, and which axis of each is the step.
        self._step = ""
        self._block: list[Definition] = []
        self._step_axes: dict[Tensor, int] = {}

    def add(self, statement: Statement) -> None:
        if isinstance(statement, Definition):
            self.statements.append(self._definition(statement))
            return
        self._step, self._block = statement.index, []
        self._step_axes = {d.tensor: d.indices.index(self._step) for d in statement.definitions}
        for definition in statement.definitions:
            self._block.append(self._definition(definition))
        self.statements.append(statement.replace(definitions=tuple(self._block)))
        self._step_axes = {}

    def _definition(self, node: Definition) -> Definition:
        self._owner, self._done = node, {}
        scope = scope_of(node)
        body = self._opened(node.body, scope)
        if self.invariants and len(body.free) < len(node.indices):
            body = self._cut(body, scope)
        node = Definition(node.tensor, node.indices, body)
        if len(body.free) == len(node.indices) and not isinstance(body, Read | ex.Const):
            node = Definition(node.tensor, node.indices, self._twin(node, in_scan=True) or body)
        if is_view(node) and node.tensor.integer == ex.is_integer(node.body):
            self._views[node.tensor] = node
        return node

    def _opened(self, node: Expr, scope: Scope) -> Expr:
        """The node with its parts cut out."""
        if isinstance(node, Read) and (view := self._views.get(node.tensor)):
            node = element_at(view, node) if keeps_checks(view, node) else node
        in_product = isinstance(node, Apply) and node.op == "*"
        around = len(node.free) + (len(node.axes) if isinstance(node, Reduce) else 0)

        def part(child: Expr, inner: Scope) -> Expr:
            if (child, inner) not in self._done:
                self._done[child, inner] = self._opened(child, inner)
            child = self._done[child, inner]
            is_costly = isinstance(child, Apply) and OPS[child.op].cost >= COSTLY
            if isinstance(child, Reduce) or is_costly:
                return self._cut(child, inner)
            if not self.invariants or _is_negated_read(child):
                return child
            if len(child.free) < around:
                return self._cut(child, inner)
            if in_product and len(inner.axes) > len(self._owner.indices):
                return self._cut(child, inner, only_windows=True)
            return child

        return descend(node, scope, part)

    def _cut(self, node: Expr, scope: Scope, only_windows: bool = False) -> Expr:
        """A read of a tensor that holds the node's values, or the node where none can."""
        if is_plain(node) or is_condition(node):
            return node
        recurrent = not tensors_read(node).isdisjoint(self._step_axes)
        if recurrent and not self._reads_fixed_steps(node):
            return node
        order = [name for name in scope.ranges if name in node.free]
        if not node.free.issubset(self._owner.indices):
            order = layout(node, scope, self.model)
        found = tabulate(node, scope, order, self.model, keeps_axes=recurrent)
        if found is None or only_windows and len(found.axes) == len(node.free):
            return node
        if not recurrent and not tensors_read(found.body).isdisjoint(self._step_axes):
            return node  # it took along a guard that must wait for the scan
        if self.model.steps(Scope(found.axes)) > MOST_WASTE * self.model.steps(scope):
            return node
        definition = self._named(found, node)
        if twin := self._twin(definition, in_scan=recurrent):
            return element_at(definition.replace(body=twin), definition.tensor[found.subscripts])
        if recurrent:
            self._step_axes[definition.tensor] = definition.indices.index(self._step)
            self._block.append(definition)
        else:
            self.statements.append(definition)
        return definition.tensor[found.subscripts]

    def _reads_fixed_steps(self, node: Expr) -> bool:
        """Whether each read of the scan's tensors is a fixed number of steps back."""
        return all(
            (read.subscripts[self._step_axes[read.tensor]] - ix.var(self._step)).value is not None
            for read in reads_in(node)
            if read.tensor in self._step_axes
        )

    def _named(self, found: Table, node: Expr) -> Definition:
        op = node.op if isinstance(node, Apply | Reduce) and node.op.isidentifier() else "part"
        like = Tensor("", tuple(axis.stop for axis in found.axes), ex.is_integer(found.body))
        tensor = self._names.like(like, f"{self._owner.tensor.name}_{op}")
        return Definition(tensor, tuple(axis.name for axis in found.axes), found.body)

    def _twin(self, definition: Definition, in_scan: bool) -> Read | None:
        """A read of an earlier tensor with the same values. If there is none, notes this one."""
        if definition.tensor.integer != ex.is_integer(definition.body):
            return None
        key, order = canonical(definition.body, scope_of(definition))
        earlier, its_order = self._known.setdefault(key, (definition, order))
        if earlier is definition:
            return None
        names = dict(zip(its_order, order, strict=True))
        read = earlier.tensor[(ix.var(names[name]) for name in earlier.indices)]
        if earlier.tensor in self._step_axes:  # of a scan that is still running, only this step
            is_now = in_scan and read.subscripts[self._step_axes[earlier.tensor]].bare == self._step
            return read if is_now else None
        return read
