"""Splitting output plus gradients into two programs, for a framework that calls them apart.

The forward program returns, after the outputs, the values that are cheaper to keep than to
recompute. They are ordinary outputs with ordinary derivatives, so both programs can be
differentiated again.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import replace
from math import fsum, inf

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Read, Tensor
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.program import Program
from autograd_compiler.passes.build import map_definitions
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.dataflow import paired_extremes, prune, reachable, readers_of, sources
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.optimiser.inline import join
from autograd_compiler.passes.optimiser.optimise import reorganise
from autograd_compiler.passes.optimiser.simplify import simplify
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.passes.terms import tensors_read

# Between the two calls a tensor leaves the cache, so a pass over one costs more than within a call.
FETCH_PRICE, VAST_FETCH_PRICE = 12, 128
PASSES_TO_SAVE = 3  # a write, a read, and as much again for the memory that it holds


def split(program: Program, wrt: Sequence[str]) -> tuple[Program, Program]:
    """The backward program takes the inputs, the saved values, then the outputs' gradients."""
    joint = solve(gradient(program, wrt, with_value=True))
    model = Model(joint)
    joint = simplify(join(reorganise(joint, model), model))
    seeds, results = joint.inputs[len(program.inputs) :], joint.outputs[len(program.outputs) :]
    saved = _worth_saving(joint, model, program.outputs, seeds)
    extra = tuple(tensor for tensor in saved if tensor not in program.outputs)
    forward = replace(
        joint, name=program.name, inputs=program.inputs, outputs=program.outputs + extra
    )
    backward = replace(
        map_definitions(joint, lambda each: None if each.tensor in saved else each),
        inputs=(*program.inputs, *saved, *seeds),
        outputs=results,
    )
    indices = {tensor for tensor in saved if tensor.integer}
    return prune(forward), _CheckSubscripts(indices).program(prune(backward))


def _worth_saving(
    joint: Program, model: Model, outputs: Sequence[Tensor], seeds: Sequence[Tensor]
) -> list[Tensor]:
    readers, results = readers_of(joint.definitions), joint.outputs[len(outputs) :]
    order = [each.tensor for each in joint.definitions]
    operands = {each.tensor: tensors_read(each.body) for each in joint.definitions}
    # These cost the forward program nothing more to compute.
    at_hand = sources(outputs, joint.definitions) | paired_extremes(joint)
    at_hand -= set(reachable(seeds, lambda tensor: readers.get(tensor, ())))

    def fetching(tensor: Tensor) -> float:
        return model.elements(tensor) * (VAST_FETCH_PRICE if model.is_vast(tensor) else FETCH_PRICE)

    def keeping(tensor: Tensor) -> float:
        if tensor not in at_hand or tensor in results or tensor.version:
            return inf
        return fetching(tensor) * (1 if tensor in outputs else PASSES_TO_SAVE)

    def recomputing(tensor: Tensor, free: set[Tensor]) -> float:
        return work[tensor] + fsum(cheapest.get(operand, 0) for operand in operands[tensor] - free)

    work: dict[Tensor, float] = {}
    cheapest = {tensor: fetching(tensor) for tensor in joint.inputs}
    for statement in joint.statements:
        whole = sum(map(model.operations, statement.definitions))  # a scan is run as a whole
        for tensor in (each.tensor for each in statement.definitions):
            work[tensor] = whole
            cheapest[tensor] = min(keeping(tensor), recomputing(tensor, set()))

    # From the last to the first, so that an operand that is needed anyway counts as free.
    places = {tensor: place for place, tensor in enumerate(order)}
    needed, saved = set(results), set()
    pending = sorted(-places[tensor] for tensor in needed)
    while pending:
        tensor = order[-heapq.heappop(pending)]
        if keeping(tensor) < recomputing(tensor, needed):
            saved.add(tensor)
            continue
        for operand in (operands[tensor] - needed) & places.keys():
            heapq.heappush(pending, -places[operand])
        needed |= operands[tensor]
    return [tensor for tensor in order if tensor in saved]


class _CheckSubscripts(Mutator):
    """A saved `argmax` comes back from the caller, so it is no longer known to be in range."""

    def __init__(self, indices: set[Tensor]) -> None:
        super().__init__()
        self.indices = indices

    def rewrite_expr(self, node: Expr) -> Expr:
        if self.indices.isdisjoint(tensors_read(node)):
            return node
        node = super().rewrite_expr(node)
        if isinstance(node, Read):
            return node.tensor[map(self._checked, node.subscripts, node.tensor.shape)]
        return node

    def _checked(self, subscript: ix.Index, extent: ix.Index) -> ix.Index:
        is_safe = isinstance(subscript.atom, ix.Checked) or self.indices.isdisjoint(
            tensors_read(subscript)
        )
        return subscript if is_safe else ix.checked(subscript, extent)
