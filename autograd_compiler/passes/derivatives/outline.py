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

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from math import inf

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten, bound, ranges_of
from autograd_compiler.ir.expr import NOUGHT, Axis, Expr, Reduce, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Substitute, index_names, substitute
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.passes.build import Names, expand_definitions
from autograd_compiler.passes.dataflow import reachable
from autograd_compiler.passes.derivatives.invariance import detach_shifts
from autograd_compiler.passes.derivatives.linear import (
    active_tensors,
    finite_shift,
    one_axis_at_a_time,
)
from autograd_compiler.passes.guards import (
    Guards,
    apart,
    essential,
    guarded,
    is_arithmetic,
    may_divide_by_zero,
    reads_in_range,
)
from autograd_compiler.passes.optimiser.borders import add_borders
from autograd_compiler.passes.optimiser.running import as_scan
from autograd_compiler.passes.scope import Scope, descend, scope_of
from autograd_compiler.passes.solver.summation import as_written, ceilings, is_small
from autograd_compiler.passes.terms import contains, tensors_read

Forms = dict[Tensor, Expr]  # for a `max` or `min`, the equal expression to differentiate instead


def outline(program: Program, wrt: Iterable[Tensor], names: Names) -> tuple[Program, Forms]:
    """Rewrites the definitions that a change in `wrt` passes through."""
    program = add_borders(detach_shifts(program), names)
    active = active_tensors(program, wrt)
    forms: Forms = {}
    extents = {extent for tensor in program.tensors for extent in tensor.shape}

    def rewrite(definition: Definition, scan: Scan | None) -> list[Statement]:
        if definition.tensor not in active:
            return [definition]
        outliner = _Outliner(definition, scan, names, forms, extents)
        body = outliner.linear_part(definition.body, scope_of(definition))
        return [*outliner.statements, definition.replace(body=body)]

    return expand_definitions(program, rewrite), forms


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


@dataclass
class _Outliner:
    """Rewrites one definition, and collects the statements that go before it."""

    definition: Definition
    scan: Scan | None
    names: Names
    forms: Forms
    extents: set[Index]  # known not to be negative
    statements: list[Statement] = field(default_factory=list)
    picked: frozenset[str] = frozenset()  # a `max`'s indices: its gradient needs just one value
    done: dict[tuple[Expr, Scope, bool], Expr] = field(default_factory=dict)

    def linear_part(self, node: Expr, scope: Scope) -> Expr:
        """Leaves in place the sums that are only added and scaled: no slope needs their values."""
        linear = _linear_operands(node)
        if not linear or isinstance(node, Reduce) and self._leaves_scan(node):
            return self.visit(node, scope)
        if (key := (node, scope, True)) not in self.done:

            def visit(part: Expr, inner: Scope) -> Expr:
                return (self.linear_part if part in linear else self.visit)(part, inner)

            is_sum = isinstance(node, Reduce)
            self.done[key] = descend(node, scope, self.linear_part if is_sum else visit)
        return self.done[key]

    def visit(self, node: Expr, scope: Scope) -> Expr:
        if not contains(node, Reduce):
            return node
        if (key := (node, scope, False)) not in self.done:
            self.done[key] = self._rewrite(node, scope)
        return self.done[key]

    def _leaves_scan(self, node: Expr) -> bool:
        """Whether this is work in a scan that need not wait for the scan's steps."""
        if not self.scan or node is self.definition.body:
            return False
        return tensors_read(node).isdisjoint(d.tensor for d in self.scan.definitions)

    def _rewrite(self, node: Expr, scope: Scope) -> Expr:
        match node:
            case ex.Apply("+" | "-") if _adds_to_a_sum(node):
                return self._store(self.linear_part(node, scope), scope, "sum")
            case Reduce("logsumexp"):
                return self._logsumexp(self._inside(node, scope), scope)
            case Reduce("prod"):
                return self._product(self._inside(one_axis_at_a_time(node), scope), scope)
            case Reduce("max" | "min"):
                return self._extreme(node, scope)
            case Reduce(op):
                return self._store(self._inside(node, scope), scope, op)
        return descend(node, scope, self.visit)

    def _inside(self, node: Reduce, scope: Scope) -> Reduce:
        """The reduction with its body rewritten."""
        node, around = apart(node, scope.ranges), self.picked
        if node.op in ("max", "min", "argmax", "argmin"):
            self.picked |= {axis.name for axis in node.axes}
        visit = self.linear_part if node.op == "sum" else self.visit
        body = visit(node.body, scope.enter(node.axes))
        self.picked = around
        return Reduce(node.op, node.axes, body)

    def _logsumexp(self, node: Reduce, scope: Scope) -> Expr:
        # `exp(x - logsumexp)` is shorter, but far from zero it rounds the logarithm away.
        peak = self._store(node.replace(op="max"), scope, "max")
        if isinstance(peak, Reduce):
            return node
        shift = self._store(finite_shift(peak), scope, "shift")
        terms = ex.apply("exp", node.body - shift)
        mass = self._store(Reduce("sum", node.axes, terms), scope, "sum")
        return ex.select(ex.apply("!=", mass, 0), shift + ex.apply("log", mass), -inf)

    def _product(self, node: Reduce, scope: Scope) -> Expr:
        (axis,) = node.axes
        whole = axis.free and not self.scan and self._table(node, scope, "prod", [])
        if whole and (scan := as_scan(Definition(whole.tensor, whole.indices, whole.fill(node)))):
            self.statements.append(scan)  # a running product is its own prefixes
            return whole.tensor[whole.subscripts]
        table = not self.scan and self._table(node.body, scope.enter([axis]), "prefix", [axis.name])
        if not table:  # scans do not nest
            return self._store(node, scope, "prod")
        *others, step = map(ix.var, table.indices)
        steps, one = table.tensor.shape[-1], ex.Const(1.0)
        so_far = ex.select(ex.at_least(step, 1), table.tensor[(*others, step - 1)], one)
        running = Definition(table.tensor, table.indices, so_far * table.fill(node.body, one))
        self.statements.append(Scan(axis.name, steps, False, (running,)))
        last = table.tensor[(*table.subscripts[:-1], steps - 1)]
        return ex.select(ex.at_least(steps, 1), last, one)

    def _extreme(self, whole: Reduce, scope: Scope) -> Expr:
        node = apart(whole, scope.ranges)
        while isinstance(inner := node.body, Reduce) and inner.op == node.op:
            inner = apart(inner, scope.enter(node.axes).ranges)
            node = Reduce(node.op, node.axes + inner.axes, inner.body)
        node = self._inside(node, scope)
        value, wins = self._winner(node, scope)
        form = Reduce("sum", node.axes, guarded(wins, node.body))
        if whole is self.definition.body:
            self.forms[self.definition.tensor] = form
            return value
        return self._store(value, scope, node.op, form)

    def _winner(self, node: Reduce, scope: Scope) -> tuple[Reduce, list[Expr]]:
        """The extreme as a reduction over one index, and the guards that pick its element."""
        first, *rest = node.axes
        later: list[Expr] = []
        is_box = not any(axis.free for axis in node.axes)
        if rest and is_box and (is_small(node.axes) or _has_vast_rows(node)):
            return self._merged_winner(node, scope)
        if rest:
            row = scope.enter([first])
            best, later = self._winner(node.replace(axes=tuple(rest)), row)
            node = Reduce(node.op, (first,), self._store(best, row, node.op))
        at = self._store(node.replace(op="arg" + node.op), scope, "at")
        return node, [ex.equal(ix.var(first.name), ex.lookup(at)), *later]

    def _merged_winner(self, node: Reduce, scope: Scope) -> tuple[Reduce, list[Expr]]:
        """`max[r in 0:2, s in 0:3](X[r,s])` is `max[rs in 0:6](X[rs//3, rs%3])`."""
        name = fresh_name("".join(axis.name for axis in node.axes), index_names(node, *scope.axes))
        extents = [a.extent if a.extent.terms else ix.maximum(a.extent, 0) for a in node.axes]
        axis = Axis(name, ix.ZERO, ix.product(extents))
        body = substitute(node.body, _digits(ix.var(name), node.axes, extents))
        merged = Reduce(node.op, (axis,), Tighten(ranges_of([axis])).expr(body))
        at = ex.lookup(self._store(merged.replace(op="arg" + node.op), scope, "at"))
        if not is_small(node.axes):
            filled = [ex.at_least(extent, 1) for extent in extents]  # they are divisors
            digits = _digits(at, node.axes, extents).items()
            return merged, [*filled, *(ex.equal(ix.var(name), digit) for name, digit in digits)]
        position = ix.ZERO  # a small window is gathered, and then one comparison is enough
        for each, extent in zip(node.axes, extents, strict=True):
            position = position * extent + ix.var(each.name) - each.start
        return merged, [ex.equal(position, at)]

    def _store(self, value: Expr, scope: Scope, role: str, form: Expr | None = None) -> Expr:
        """A read of a new tensor that holds `value`, or the value itself if none can."""
        table = self._table(value, scope, role, [])
        if table is None:
            return value
        otherwise = ex.IndexValue(ix.ZERO) if table.tensor.integer else NOUGHT
        self.statements.append(
            Definition(table.tensor, table.indices, table.fill(value, otherwise))
        )
        if form:
            self.forms[table.tensor] = table.fill(form)
        return table.tensor[table.subscripts]

    def _table(self, value: Expr, scope: Scope, role: str, needed: list[str]) -> _Table | None:
        axes, guards = _domain(value, scope, [*needed, self.scan.index] if self.scan else needed)
        if any(axis.name in self.picked or not is_arithmetic(axis) for axis in axes):
            return None
        axes = list(map(as_written, axes))
        box, values, inside = [], dict[str, Index](), []
        for position, axis in enumerate(axes):
            if not (extent := self._longest(axis, axes[:position])):
                return None
            box.append(Axis(axis.name, ix.ZERO, extent))
            values[axis.name] = ix.var(axis.name) + Substitute(values).index(axis.start)
            inside += [ex.at_least(axis.stop - 1, ix.var(axis.name))] if axis.free else []
        shift = Substitute(values)
        kept = essential(map(shift.expr, inside + guards), ranges_of(box))
        wanted = f"{self.definition.tensor.name}_{role}"
        integer = role != "prefix" and ex.is_integer(value)
        tensor = self.names.like(Tensor(wanted, tuple(axis.stop for axis in box), integer), wanted)
        subscripts = tuple(ix.var(axis.name) - axis.start for axis in axes)
        return _Table(tensor, tuple(values), subscripts, tuple(kept), shift)

    def _longest(self, axis: Axis, outer: list[Axis]) -> Index | None:
        """The most values that an index takes: 4 for `j in max(0, i-3):i+1`."""
        limits = (bound(ceiling, ranges_of(outer), upper=True) for ceiling in ceilings(axis.extent))
        if not (found := [limit for limit in limits if limit]):
            return None
        longest = reduce(ix.minimum, found)
        return longest if longest in self.extents else Tighten({}).index(ix.maximum(longest, 0))


def _domain(value: Expr, scope: Scope, needed: Iterable[str]) -> tuple[list[Axis], list[Expr]]:
    """The axes that a value varies along, and the guards under which it may be computed."""
    whole = guarded(scope.guards, value)
    axes = _axes_of({*needed, *value.free, *ex.all_of(scope.guards).free}, scope)
    names, unused = ranges_of(axes), [axis for axis in scope.axes if axis not in axes]
    if unused and not reads_in_range(whole, [], names):
        # An index that is left out may have been guarding a read, by having no values.
        guards = scope.guards_with((axis, ex.at_least(axis.extent, 1)) for axis in unused)
        return _axes_of({*names, *ex.all_of(guards).free}, scope), guards
    # Under `k in 0:length[n]`, an empty row's data is padding: a bad index or a NaN must not count.
    divides = may_divide_by_zero(whole, [], names)
    ragged = (a for a in unused if divides or not is_arithmetic(a) or a.extent.free)
    table = Scope(tuple(axes))  # within `scope`, the loops themselves prove that they have a step
    filled = {axis: each for axis in ragged for each in table.unless_empty([axis])}
    kept = [(axis, each) for axis, each in filled.items() if each.free <= names.keys()]
    shared = {a: c for a, c in filled.items() if contains(c, ix.Lookup) and c.free - names.keys()}
    if shared:
        # A value that several rows share counts if any one of them has a term.
        some = ex.all_of(shared.values())
        rows = tuple(axis for axis in _axes_of(set(some.free), scope) if axis in unused)
        count = Reduce("sum", rows, ex.select(some, 1.0, 0.0))
        if count.free <= names.keys():
            kept.append((list(shared)[-1], ex.apply(">", count, 0.0)))
    return axes, scope.guards_with(kept)


def _axes_of(names: set[str], scope: Scope) -> list[Axis]:
    """The axes of these indices, and of those that their ranges use."""
    used = reachable(names, lambda name: scope.ranges[name].free)
    return [axis for axis in scope.axes if axis.name in used]


def _linear_operands(node: Expr) -> list[Expr]:
    """The operands in which the slope depends on no data."""
    if not isinstance(node, ex.Apply):
        return [node.body] if isinstance(node, Reduce) and node.op == "sum" else []
    if node.op in ("+", "-", "neg", "select"):
        return list(node.args[-2:])
    if node.op not in ("*", "/"):
        return []
    pairs = [node.args] if node.op == "/" else [node.args, node.args[::-1]]
    return [arg for arg, scale in pairs if isinstance(scale, ex.Const | ex.IndexValue)]


def _adds_to_a_sum(node: Expr) -> bool:
    """Whether this is like `sum[i](X[n,i]*W[o,i]) + b[o]`, no larger to store than its sum."""
    parts = reachable([node], lambda e: () if isinstance(e, Reduce) else _linear_operands(e))
    return any(isinstance(e, Reduce) and e.op == "sum" and e.free == node.free for e in parts)


def _has_vast_rows(node: Reduce) -> bool:
    """Whether the extreme of each row would take a tensor with more axes than any that it reads."""
    ranks = (len(tensor.shape) for tensor in tensors_read(node))
    return len(node.free) >= max(ranks, default=0) and all(map(is_arithmetic, node.axes))


def _digits(position: Index, axes: tuple[Axis, ...], extents: list[Index]) -> dict[str, Index]:
    """The value of each index at a position in their box, where the last runs fastest."""
    if ix.ZERO in extents:
        return {axis.name: axis.start for axis in axes}
    return {
        axis.name: axis.start + position // ix.product(extents[n + 1 :]) % extents[n]
        for n, axis in enumerate(axes)
    }
