"""Reverse mode: the gradient of a program is another program.

Definitions are visited last to first. Each hands its tensor's gradient down to its reads, and a
read `A[f(i)]` that receives `g` adds `sum[i](select(f(i) == z, g, 0))` to `dA[z]`. `solve` then
removes the equality. The gradient of a scan is a scan the other way, and all that is not recurrent,
such as a weight's gradient, is computed outside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.expr import Axis, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import index_names, substitute
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.passes.build import Names, define_total
from autograd_compiler.passes.dataflow import finish, readers_of
from autograd_compiler.passes.derivatives.branches import after_steep_slopes, where_any_counts
from autograd_compiler.passes.derivatives.linear import (
    MOST_TERMS,
    Change,
    active_tensors,
    as_weighted_sum,
    chosen_inputs,
    one_scope,
    slopes,
    varying_nodes,
)
from autograd_compiler.passes.derivatives.outline import Forms, outline
from autograd_compiler.passes.guards import Guards, guarded, is_arithmetic, peel, unit_indices
from autograd_compiler.passes.solver.solve import solve_sum
from autograd_compiler.passes.solver.summation import Summation
from autograd_compiler.passes.terms import contains, printed_length, tensors_read, total

SPARSE_AXIS = 8  # along a shorter one, dense work on vectors beats picking the one element
LONGEST_SPARSE_TERM = 64  # each definition that a term passes makes it longer


def gradient(
    program: Program, wrt: Sequence[str], *, with_value: bool = False, prune_inputs: bool = False
) -> Program:
    """The program from the inputs and the real outputs' gradients to the gradients of `wrt`.

    `with_value` puts the original outputs first. `prune_inputs` drops the inputs that go unread.
    """
    chosen, names = chosen_inputs(program, wrt), Names(program)
    seeds = {y: names.prefixed("d", y) for y in program.outputs if not y.integer}
    shared = {y.name: seed.name for y, seed in seeds.items() if y.version}
    results = [
        Tensor(shared[x.name], x.shape, version=1) if x.name in shared else names.prefixed("d", x)
        for x in chosen
    ]

    program, forms = outline(program, chosen, names)
    forward = [part for whole in program.statements for part in _recurrence_apart(whole, forms)]
    backward = _Backward(program, chosen, forms, names, dict(seeds))
    for statement in reversed(forward):
        backward.visit(statement)
    for tensor, result in zip(chosen, results, strict=True):
        backward.define_result(tensor, result)

    outputs = (*program.outputs, *results) if with_value else tuple(results)
    statements = (*forward, *backward.statements)
    derived = finish(replace(program, outputs=outputs, statements=statements), names)
    read = readers_of(derived.definitions)
    inputs = [tensor for tensor in program.inputs if tensor in read or not prune_inputs]
    return replace(derived, name=f"grad_{program.name}", inputs=(*inputs, *seeds.values()))


@dataclass(frozen=True)
class _Share:
    """Adds `value` to a gradient at `subscripts`, wherever `guards` hold over `axes`."""

    axes: tuple[Axis, ...]
    guards: Guards
    subscripts: tuple[Index, ...]
    value: Expr


class _Backward:
    def __init__(
        self,
        program: Program,
        wrt: list[Tensor],
        forms: Forms,
        names: Names,
        seeds: dict[Tensor, Tensor],
    ) -> None:
        self.active, self.steep = active_tensors(program, wrt), after_steep_slopes(program)
        self.forms, self.names, self.seeds = forms, names, seeds
        self.shares: dict[Tensor, list[_Share]] = {}
        self.statements: list[Statement] = []

    def visit(self, statement: Statement) -> None:
        definitions = [d for d in reversed(statement.definitions) if d.tensor in self.active]
        if definitions and isinstance(statement, Scan):
            self._visit_scan(statement, definitions)
        elif definitions:
            (definition,) = definitions
            indices, terms = self._named_terms(definition.tensor)
            if _are_sparse(terms, dict(zip(indices, definition.tensor.shape, strict=True))):
                self._hand_down(definition, *(_at(definition, indices, term) for term in terms))
            else:
                counts = self._where_used(definition, indices, terms)
                seed = guarded([counts], self._stored(definition, indices, terms))
                self._hand_down(definition, seed)

    def _visit_scan(self, scan: Scan, definitions: list[Definition]) -> None:
        gradients = {d: self._gradient_tensor(d.tensor) for d in definitions}
        from_outside = {d: self._terms(d) for d in definitions}
        states, from_below = _states(scan), dict[Definition, list[Expr]]()
        for d, terms in from_outside.items():
            counts: Expr = ex.TRUE
            if d.tensor not in states:  # so all its readers have been visited
                from_below[d] = self._terms(d)
                counts = self._where_used(d, d.indices, terms + from_below[d])
            if any(contains(term, Reduce) for term in terms):
                from_outside[d] = [self._stored(d, d.indices, terms)]
            self._hand_down(d, guarded([counts], gradients[d][d.element.subscripts]))
        block: list[Definition] = []
        for d in definitions:
            terms = from_outside[d] + from_below.get(d, []) + self._terms(d)
            block += define_total(gradients[d], d.indices, terms, self.names)
        self.statements.append(Scan(scan.index, scan.extent, not scan.reverse, tuple(block)))

    def define_result(self, tensor: Tensor, result: Tensor) -> None:
        self.statements += define_total(result, *self._named_terms(tensor), self.names)

    def _gradient_tensor(self, tensor: Tensor) -> Tensor:
        return self.names.like(tensor, "d" + tensor.name)

    def _take(self, tensor: Tensor) -> list[Expr]:
        """Takes what has so far been added to a tensor's gradient."""
        terms = _gathered(tensor, self.shares.pop(tensor, []))
        if seed := self.seeds.pop(tensor, None):
            terms.insert(0, seed[map(ix.var, _placeholders(len(seed.shape)))])
        return terms

    def _terms(self, definition: Definition) -> list[Expr]:
        return _named(self._take(definition.tensor), definition.indices)

    def _named_terms(self, tensor: Tensor) -> tuple[tuple[str, ...], list[Expr]]:
        shares = self.shares.get(tensor, [])
        terms = self._take(tensor)
        indices = _index_names(tensor, shares, self.names.bare, index_names(*terms))
        return indices, _named(terms, indices)

    def _where_used(
        self, definition: Definition, indices: tuple[str, ...], terms: list[Expr]
    ) -> Expr:
        """The guard that the gradient of the definition's element must keep once it is stored."""
        if definition.tensor not in self.steep:
            return ex.TRUE
        stored, condition = where_any_counts(definition.tensor, indices, terms, self.names)
        self.statements += stored
        return _at(definition, indices, condition)

    def _stored(self, definition: Definition, indices: tuple[str, ...], terms: list[Expr]) -> Expr:
        """The total of the terms, as the gradient of the definition's element."""
        value = total(terms)
        if terms and not isinstance(value, Read):
            tensor = self._gradient_tensor(definition.tensor)
            self.statements += define_total(tensor, indices, terms, self.names)
            value = tensor[map(ix.var, indices)]
        return _at(definition, indices, value)

    def _hand_down(self, definition: Definition, *seeds: Expr) -> None:
        body = self.forms.get(definition.tensor, definition.body)
        change = Change()
        for seed in seeds:
            change.add(seed)
        for tensor, share in _shares(
            body, definition.element, change, definition.axes, self.active
        ):
            self.shares.setdefault(tensor, []).append(share)


def _at(definition: Definition, indices: tuple[str, ...], value: Expr) -> Expr:
    """A value that is written with `indices`, in terms of the definition's own."""
    return substitute(value, dict(zip(indices, definition.element.subscripts, strict=True)))


def _states(scan: Scan) -> set[Tensor]:
    """The scan's tensors that are read by their own definitions, or by one above."""
    read: set[Tensor] = set()
    states = set()
    for definition in scan.definitions:
        read |= tensors_read(definition.body)
        if definition.tensor in read:
            states.add(definition.tensor)
    return states


def _are_sparse(terms: list[Expr], extents: dict[str, Index]) -> bool:
    """Whether each term is 0 but for one element of an axis, as the gradient of a `max` is.

    Such a gradient is handed down as it is and never stored, so a nearest-neighbour loss visits
    one distance for each point, not every pair.
    """
    long = {name for name, n in extents.items() if n.value is None or n.value >= SPARSE_AXIS}

    def picks_one(guard: Expr) -> bool:
        if not isinstance(guard, ex.Constraint) or not guard.equality:
            return False
        is_found = contains(guard, ix.Lookup) and not contains(guard, ix.Checked)
        return is_found and not long.isdisjoint(unit_indices(guard.index))

    return 0 < len(terms) <= MOST_TERMS and all(
        not contains(term, Reduce)
        and printed_length(term) <= LONGEST_SPARSE_TERM
        and any(map(picks_one, peel(term)[0]))
        for term in terms
    )


def _shares(
    root: Expr, result: Expr, seed: Change, axes: tuple[Axis, ...], active: set[Tensor]
) -> Iterator[tuple[Tensor, _Share]]:
    """Hands `seed`, the gradient of `root`, down to the reads of active tensors."""
    varying = varying_nodes(root, active)
    changes = {root: seed}
    for node in one_scope(root):
        if node not in varying or node not in changes:
            continue
        if isinstance(node, Read):
            for guards, value in changes[node].terms():
                yield node.tensor, _Share(axes, guards, node.subscripts, value)
            continue
        for guards, value in changes[node].few_terms():
            if isinstance(node, Reduce):
                summed, weight = as_weighted_sum(node, ranges_of(axes))
                inner = (*axes, *(_guarded_axis(axis, guards) for axis in summed.axes))
                change = Change().add(value * weight if weight else value, guards)
                yield from _shares(summed.body, summed.body, change, inner, active)
            elif isinstance(node, ex.Apply):
                scaled = slopes(node, value, result if node is root else node)
                for arg, part in zip(node.args, scaled, strict=True):
                    changes.setdefault(arg, Change()).add(part, guards)


def _guarded_axis(axis: Axis, guards: Guards) -> Axis:
    """A share tests its guards inside its axes, so a range that reads data tests them itself."""
    if is_arithmetic(axis) or not guards:
        return axis
    zero = ex.IndexValue(ix.ZERO)
    ends = (guarded(guards, ex.IndexValue(end), zero) for end in (axis.start, axis.stop))
    return Axis(axis.name, *map(ex.lookup, ends))


def _placeholders(rank: int) -> list[str]:
    """Names for a gradient's indices until it is clear which real names are free."""
    return [f"#{axis}" for axis in range(rank)]


def _gathered(tensor: Tensor, shares: list[_Share]) -> list[Expr]:
    element = zip(_placeholders(len(tensor.shape)), tensor.shape, strict=True)
    outer = ranges_of(Axis(name, ix.ZERO, extent) for name, extent in element)
    terms = []
    for share in shares:
        lands_here = map(ex.equal, share.subscripts, map(ix.var, outer))
        terms += solve_sum(Summation(outer, share.axes, (*share.guards, *lands_here), share.value))
    return terms


def _named(terms: list[Expr], indices: tuple[str, ...]) -> list[Expr]:
    values = dict(zip(_placeholders(len(indices)), map(ix.var, indices), strict=True))
    return [substitute(term, values) for term in terms]


def _index_names(
    tensor: Tensor, shares: list[_Share], reserved: set[str], summed: set[str]
) -> tuple[str, ...]:
    """The names that the user subscripts the tensor with, or else `h` for an axis of size `H`."""
    chosen: dict[int, str] = {}
    for share in shares:
        for axis, subscript in enumerate(share.subscripts):
            if subscript.bare and subscript.bare not in {*summed, *chosen.values()}:
                chosen.setdefault(axis, subscript.bare)
    for axis, extent in enumerate(tensor.shape):
        taken = reserved | summed | set(chosen.values())
        size = extent.atom
        letter = [size.name.lower()] if isinstance(size, ix.Size) and len(size.name) == 1 else []
        free = (name for name in chain(letter, "ijklmn") if name not in taken)
        chosen.setdefault(axis, next(free, fresh_name("i", taken)))
    return tuple(chosen[axis] for axis in range(len(chosen)))


def _recurrence_apart(statement: Statement, forms: Forms) -> list[Statement]:
    """Moves out of a scan the definitions that no recurrence feeds, and those that feed none."""
    if not isinstance(statement, Scan):
        return [statement]
    block = {d.tensor: d for d in statement.definitions}
    reads = {
        tensor: {*tensors_read(d.body), *tensors_read(forms.get(tensor, d.body))}
        for tensor, d in block.items()
    }
    before: list[Statement] = []
    after: list[Statement] = []
    while ready := [tensor for tensor in block if reads[tensor].isdisjoint(block)]:
        before += map(block.pop, ready)
    while unread := _unread(block, reads):
        after += map(block.pop, reversed(unread))
    recurrence = [statement.replace(definitions=tuple(block.values()))] if block else []
    return [*before, *recurrence, *reversed(after)]


def _unread(block: dict[Tensor, Definition], reads: dict[Tensor, set[Tensor]]) -> list[Tensor]:
    read = set().union(*(reads[tensor] for tensor in block))
    return [tensor for tensor in block if tensor not in read]
