"""The optimiser: the tensor passes in order. Inputs and outputs stay exactly as they are."""

from __future__ import annotations

from collections.abc import Iterable

from autograd_compiler.ir.program import Program
from autograd_compiler.passes.build import Names
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.optimiser.borders import add_borders
from autograd_compiler.passes.optimiser.contract import contract
from autograd_compiler.passes.optimiser.inline import gather, inline
from autograd_compiler.passes.optimiser.ordering import hasten_outputs
from autograd_compiler.passes.optimiser.powers import multiply_powers
from autograd_compiler.passes.optimiser.reciprocals import use_reciprocals
from autograd_compiler.passes.optimiser.recurrence import narrow_scans, widen_scans
from autograd_compiler.passes.optimiser.regroup import associate, factor
from autograd_compiler.passes.optimiser.rules import FASTER, FINAL, RULES
from autograd_compiler.passes.optimiser.running import scan_running_totals
from autograd_compiler.passes.optimiser.share import share
from autograd_compiler.passes.optimiser.simplify import Simplifier


def optimise(
    program: Program, *, integer_data: bool = False, typical_sizes: Iterable[tuple[str, int]] = ()
) -> Program:
    """What the back end compiles. It has no `stop_gradient`, so never differentiate it."""
    model = Model(program, typical_sizes)
    tidy = Simplifier(integer_data, RULES + FASTER + FINAL).program
    program = tidy(program)
    program = reorganise(multiply_powers(add_borders(program, Names(program))), model, integer_data)
    program = tidy(inline(scan_running_totals(program, model), model))
    return hasten_outputs(widen_scans(program, model))


def reorganise(program: Program, model: Model, integer_data: bool = False) -> Program:
    """Chooses the algorithm, as small definitions that are not yet inlined. Keeps derivatives."""
    tidy = Simplifier(integer_data, RULES + FASTER).program
    # Name what is costly and used twice, so that algebra cannot spell it in two ways.
    program = share(narrow_scans(tidy(program)), model, invariants=False)
    program = use_reciprocals(program)
    program = tidy(gather(narrow_scans(program), model))
    program = factor(program, model, integer_data)
    program = contract(program, model)
    program = associate(tidy(program), model)
    return narrow_scans(tidy(share(program, model)))
