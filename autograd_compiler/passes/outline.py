"""Gets a program ready for differentiation: gives nested reductions definitions of their own.

In `H[n,o] = tanh(sum[i](X[n,i]*W[o,i]))` the slope of `tanh` needs the sum. Left in place, it would
be added up again for every term of `dW`. Stored as `H_sum`, it has a gradient `dH_sum` too, and the
derivative costs a constant times the forward kernel. The optimiser puts back what is cheap.

The harder reductions are spelt with sums here, so that they need no rules of their own:

    logsumexp   is a shifted sum of exponentials
    prod        is a scan, whose gradient is a prefix times a suffix: no division by zero
    max, min    keep an argmax, and differentiate as the sum that picks that one element
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from math import inf

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten, bound, nonnegative, ranges_of
from autograd_compiler.ir.expr import NOUGHT, Axis, Expr, Reduce, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator, Substitute, index_names, substitute
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.passes.build import Names, each_definition
from autograd_compiler.passes.guards import (
    Guards,
    apart,
    branch_guards,
    guarded,
    is_plain,
    prune,
    reads_in_range,
)
from autograd_compiler.passes.linear import one_axis_at_a_time, picking
from autograd_compiler.passes.summation import ceilings, is_small

Forms = dict[Tensor, Expr]  # for a `max` or `min`, the equal expression to differentiate instead


def outline(program: Program, active: Container[Tensor], names: Names) -> tuple[Program, Forms]:
    """Rewrites the definitions of the `active` tensors."""
    forms: Forms = {}
    extents = {extent for tensor in program.tensors for extent in tensor.shape}

    def rewrite(definition: Definition, scan: Scan | None) -> list[Statement]:
        if definition.tensor not in active:
            return [definition]
        owner = _Owner(definition, scan, names, forms, extents, [])
        body = _Outline(owner, _Place(definition.axes)).linear_part(definition.body)
        return [*owner.statements, definition.replace(body=body)]

    statements = (s for whole in program.statements for s in each_definition(whole, rewrite))
    return replace(program, statements=tuple(statements)), forms


@dataclass(frozen=True)
class _Owner:
    """The definition being rewritten, and the statements that go before it."""

    definition: Definition
    scan: Scan | None
    names: Names
    forms: Forms
    extents: set[Index]  # known not to be negative
    statements: list[Statement]


@dataclass(frozen=True)
class _Place:
    """Where an expression stands: the indices around it, and the guards on the way to it."""

    axes: tuple[Axis, ...]
    guards: Guards = ()
    picked: frozenset[str] = frozenset()  # a `max`'s indices: its gradient needs just one value


@dataclass(frozen=True)
class _Table:
    """A new tensor with an element for each value of the indices that an expression uses."""

    tensor: Tensor
    indices: tuple[str, ...]
    subscripts: tuple[Index, ...]  # of the element, where the expression stands
    guards: Guards  # which elements stand for a value
    shift: Substitute  # from the indices there to the table's own, which start at 0

    def fill(self, value: Expr, otherwise: Expr = NOUGHT) -> Expr:
        return guarded(self.guards, self.shift.expr(value), otherwise)


class _Outline(Mutator):
    def __init__(self, owner: _Owner, place: _Place) -> None:
        super().__init__()
        self.owner, self.place = owner, place
        self._linear: dict[Expr, Expr] = {}

    def linear_part(self, node: Expr) -> Expr:
        """Leaves in place the sums that are only added and scaled: no slope needs their values."""
        if node not in self._linear:
            if isinstance(node, Reduce) and node.op == "sum" and not self._leaves_scan(node):
                self._linear[node] = self._with_body_rewritten(node)
            elif isinstance(node, ex.Apply) and (linear := _linear_arguments(node)):
                self._linear[node] = self._with_arguments_rewritten(node, linear)
            else:
                self._linear[node] = self.expr(node)
        return self._linear[node]

    def _leaves_scan(self, node: Expr) -> bool:
        """Whether this is work in a scan that need not wait for the scan's steps."""
        if not self.owner.scan or node is self.owner.definition.body:
            return False
        block = {definition.tensor for definition in self.owner.scan.definitions}
        return not any(part in block for part in walk(node))

    def rewrite_expr(self, node: Expr) -> Expr:
        match node:
            case ex.Apply("+" | "-") if any(part.free == node.free for part in _linear_sums(node)):
                return self._store(self.linear_part(node), "sum")  # a sum with its bias
            case ex.Apply():
                return self._with_arguments_rewritten(node, [])
            case Reduce("logsumexp"):
                return self._logsumexp(node)
            case Reduce("prod"):
                return self._product(node)
            case Reduce("max" | "min"):
                return self._extreme(node)
            case Reduce(op):
                return self._store(self._with_body_rewritten(node), op)
        return super().rewrite_expr(node)

    def _with_arguments_rewritten(self, node: ex.Apply, linear: list[Expr]) -> Expr:
        args = list(node.args)
        for position, arg in enumerate(node.args):
            inner = self
            if guards := branch_guards(ex.Apply(node.op, tuple(args)))[position]:
                inner = _Outline(
                    self.owner, replace(self.place, guards=(*self.place.guards, *guards))
                )
            args[position] = inner.linear_part(arg) if arg in linear else inner.expr(arg)
        return ex.Apply(node.op, tuple(args))

    def _with_body_rewritten(self, node: Reduce) -> Reduce:
        node = apart(node, ranges_of(self.place.axes))
        place = replace(self.place, axes=self.place.axes + node.axes)
        nested_alike = isinstance(node.body, Reduce) and node.body.op == node.op
        if node.op in ("max", "min", "argmax", "argmin") and not nested_alike:
            place = replace(place, picked=place.picked | ranges_of(node.axes).keys())
        inner = _Outline(self.owner, place)
        body = inner.linear_part(node.body) if node.op == "sum" else inner.expr(node.body)
        return Reduce(node.op, node.axes, body)

    def _logsumexp(self, node: Reduce) -> Expr:
        # `exp(x - logsumexp)` is shorter, but far from zero it rounds the logarithm away.
        node = self._with_body_rewritten(node)
        peak = self._store(node.replace(op="max"), "max")
        finite = ex.select(ex.apply("<", ex.apply("abs", peak), inf), peak, 0)
        shift = self._store(ex.apply("stop_gradient", finite), "shift")
        mass = self._store(Reduce("sum", node.axes, ex.apply("exp", node.body - shift)), "sum")
        return ex.select(ex.apply("==", mass, 0), -inf, shift + ex.apply("log", mass))

    def _product(self, node: Reduce) -> Expr:
        node = self._with_body_rewritten(one_axis_at_a_time(node))
        (axis,) = node.axes
        inside = replace(self.place, axes=(*self.place.axes, axis))
        table = None if self.owner.scan else self._table(inside, node.body, "prefix", {axis.name})
        if table is None:  # scans do not nest
            return self._store(node, "prod")
        *others, step = map(ix.var, table.indices)
        steps, one = table.tensor.shape[-1], ex.Const(1.0)
        so_far = ex.select(ex.at_least(step, 1), table.tensor[(*others, step - 1)], one)
        running = Definition(table.tensor, table.indices, so_far * table.fill(node.body, one))
        self.owner.statements.append(Scan(axis.name, steps, False, (running,)))
        return ex.select(
            ex.at_least(steps, 1), table.tensor[(*table.subscripts[:-1], steps - 1)], 1
        )

    def _extreme(self, whole: Reduce) -> Expr:
        if len(whole.axes) > 1 and is_small(whole.axes) and not any(a.free for a in whole.axes):
            node = _merged(whole, {axis.name for axis in self.place.axes})
        else:
            node = one_axis_at_a_time(whole)
        node = self._with_body_rewritten(node)
        form = picking(node, self._store(node.replace(op="arg" + node.op), "at"))
        if whole is self.owner.definition.body:
            self.owner.forms[self.owner.definition.tensor] = form
            return node
        return self._store(node, node.op, form)

    def _store(self, value: Expr, role: str, form: Expr | None = None) -> Expr:
        """A read of a new tensor that holds `value`, or the value itself if none can."""
        table = self._table(self.place, value, role, set())
        if table is None or value is self.owner.definition.body:
            return value
        otherwise = ex.IndexValue(ix.ZERO) if table.tensor.integer else NOUGHT
        self.owner.statements.append(
            Definition(table.tensor, table.indices, table.fill(value, otherwise))
        )
        if form:
            self.owner.forms[table.tensor] = table.fill(form)
        return table.tensor[table.subscripts]

    def _table(self, place: _Place, value: Expr, role: str, needed: set[str]) -> _Table | None:
        owner, guards = self.owner, list(place.guards)
        used = needed | value.free | ex.all_of(guards).free
        if owner.scan:
            used.add(owner.scan.index)
        if any(axis.name not in used for axis in place.axes):
            own = ranges_of(axis for axis in place.axes if axis.name in used)
            if not reads_in_range(guarded(guards, value), [], own):
                # An index that is left out may have been guarding a read, by having no values.
                unused = [axis for axis in place.axes if axis.name not in used]
                guards = [ex.at_least(axis.extent, 1) for axis in unused] + guards
                used |= ex.all_of(guards).free
        for axis in reversed(place.axes):
            used |= axis.free if axis.name in used else set()
        axes = [axis for axis in place.axes if axis.name in used]
        if used & place.picked or not all(map(is_plain, axes)):
            return None

        box, values, inside = [], dict[str, Index](), []
        for position, axis in enumerate(axes):
            if not (extent := self._longest(axis, axes[:position])):
                return None
            box.append(Axis(axis.name, ix.ZERO, extent))
            values[axis.name] = ix.var(axis.name) + Substitute(values).index(axis.start)
            inside += [ex.at_least(axis.stop - 1, ix.var(axis.name))] if axis.free else []
        shift = Substitute(values)
        kept = prune(map(shift.expr, inside + guards), ranges_of(box))
        shape = tuple(axis.stop for axis in box)
        wanted = f"{owner.definition.tensor.name}_{role}"
        tensor = owner.names.like(
            Tensor(wanted, shape, role == "at" or role.startswith("arg")), wanted
        )
        subscripts = tuple(ix.var(axis.name) - axis.start for axis in axes)
        return _Table(tensor, tuple(ranges_of(box)), subscripts, tuple(kept), shift)

    def _longest(self, axis: Axis, outer: list[Axis]) -> Index | None:
        """The most values that an index takes: 4 for `j in max(0, i-3):i+1`."""
        longest = None
        for ceiling in ceilings(axis.extent):
            if most := bound(ceiling, ranges_of(outer), upper=True):
                longest = ix.minimum(longest, most) if longest else most
        if not longest or longest in self.owner.extents or nonnegative(longest, {}):
            return longest
        return Tighten({}).index(ix.maximum(longest, 0))


def _linear_arguments(node: ex.Apply) -> list[Expr]:
    """The arguments in which the slope depends on no data."""
    if node.op in ("+", "-", "neg", "select"):
        return list(node.args[-2:])
    if node.op not in ("*", "/"):
        return []
    pairs = [node.args] if node.op == "/" else [node.args, node.args[::-1]]
    return [arg for arg, scale in pairs if isinstance(scale, ex.Const | ex.IndexValue)]


def _linear_sums(root: Expr) -> list[Expr]:
    found = {root: None}
    stack = [root]
    while stack:
        if isinstance(node := stack.pop(), ex.Apply):
            new = [arg for arg in _linear_arguments(node) if arg not in found]
            found.update(dict.fromkeys(new))
            stack += new
    return [node for node in found if isinstance(node, Reduce) and node.op == "sum"]


def _merged(node: Reduce, outer: set[str]) -> Reduce:
    """`max[r in 0:2, s in 0:3](X[r,s])` as `max[rs in 0:6](X[rs//3, rs%3])`: one argmax does."""
    name = fresh_name("".join(axis.name for axis in node.axes), outer | index_names(node))
    position, values = ix.var(name), {}
    for axis in reversed(node.axes[1:]):
        position, digit = divmod(position, ix.maximum(axis.extent, 1))
        values[axis.name] = axis.start + digit
    values[node.axes[0].name] = node.axes[0].start + position
    extent = ix.product(ix.maximum(axis.extent, 0) for axis in node.axes)
    return Reduce(node.op, (Axis(name, ix.ZERO, extent),), substitute(node.body, values))
