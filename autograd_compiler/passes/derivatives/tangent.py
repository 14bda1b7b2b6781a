"""Forward mode: beside each definition, one for its tangent. A scan keeps its direction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import NOUGHT, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.program import Definition, Program, Scan
from autograd_compiler.passes.build import Names, define_total, expand_definitions
from autograd_compiler.passes.dataflow import finish
from autograd_compiler.passes.derivatives.branches import before_steep_slopes, where_any_counts
from autograd_compiler.passes.derivatives.linear import (
    Change,
    active_tensors,
    as_weighted_sum,
    chosen_inputs,
    one_scope,
    slopes,
    varying_nodes,
)
from autograd_compiler.passes.derivatives.outline import outline
from autograd_compiler.passes.guards import guarded
from autograd_compiler.passes.solver.solve import solve_definition
from autograd_compiler.passes.terms import element_at


def tangent(program: Program, wrt: Sequence[str], *, with_value: bool = False) -> Program:
    """The program from the inputs and the tangents of `wrt` to the real outputs' tangents.

    `with_value` puts the original outputs first.
    """
    chosen, names = chosen_inputs(program, wrt), Names(program)
    results = {y: names.prefixed("t", y) for y in program.outputs if not y.integer}
    shared = {y.name: result.name for y, result in results.items() if y.version}
    tangents = {
        x: Tensor(shared[x.name], x.shape) if x.name in shared else names.prefixed("t", x)
        for x in chosen
    }
    seeds = tuple(tangents.values())
    coming_in = {seed.name for seed in seeds}
    results = {y: ty.replace(version=int(ty.name in coming_in)) for y, ty in results.items()}

    program, forms = outline(program, chosen, names)
    active = active_tensors(program, chosen)
    for tensor in program.tensors:
        if tensor in active and tensor not in tangents:
            tangents[tensor] = results.get(tensor) or names.like(tensor, "t" + tensor.name)

    exposed = before_steep_slopes(program)
    guarded_somewhere = set[Tensor]().union(*exposed.values())
    moves: dict[Tensor, Definition] = {}  # as its body, the guard of the tensor's tangent

    def with_tangent(definition: Definition, scan: Scan | None) -> list[Definition]:
        tensor, indices = definition.tensor, definition.indices
        if tensor not in active:
            return (
                [definition, Definition(results[tensor], indices, NOUGHT)]
                if tensor in results
                else [definition]
            )
        body = forms.get(tensor, definition.body)
        kept = {operand: moves[operand] for operand in exposed[tensor] if operand in moves}
        change = _change(body, definition.element, set(indices), tangents, kept)
        terms = [guarded(*term) for term in change.terms()]
        parts = define_total(tangents[tensor], indices, terms, names)
        if tensor in guarded_somewhere:
            stored, condition = where_any_counts(tensor, indices, terms, names)
            parts, moves[tensor] = parts + stored, definition.replace(body=condition)
        return [definition, *(d for part in parts for d in solve_definition(part, names))]

    derived = replace(
        expand_definitions(program, with_tangent),
        name=f"jvp_{program.name}",
        inputs=(*program.inputs, *seeds),
        outputs=(*(program.outputs if with_value else ()), *results.values()),
    )
    return finish(derived, names)


def _change(
    root: Expr,
    result: Expr,
    outer: set[str],
    tangents: Mapping[Tensor, Tensor],
    moves: Mapping[Tensor, Definition],
) -> Change:
    """The tangent of `root`, whose value is `result`. `moves` has the guards of some tangents."""
    varying = varying_nodes(root, tangents)
    changes: dict[Expr, Change] = {}
    for node in reversed(one_scope(root)):
        change = changes[node] = Change()
        if node not in varying:
            continue
        if isinstance(node, Read):
            moving = element_at(moves[node.tensor], node) if node.tensor in moves else ex.TRUE
            change.add(tangents[node.tensor][node.subscripts], (moving,))
        elif isinstance(node, Reduce):
            summed, weight = as_weighted_sum(node, outer)
            inside = outer | {axis.name for axis in summed.axes}
            for guards, value in _change(summed.body, summed.body, inside, tangents, moves).terms():
                change.add(
                    summed.replace(body=guarded(guards, value * weight if weight else value))
                )
        elif isinstance(node, ex.Apply):
            for position, arg in enumerate(node.args):
                for guards, value in changes[arg].few_terms():
                    change.add(
                        slopes(node, value, result if node is root else node)[position],
                        inner=guards,
                    )
    return changes[root]
