"""The optimiser: the tensor passes in order. Inputs and outputs stay exactly as they are."""

from __future__ import annotations

from autograd_compiler.ir.program import Program
from autograd_compiler.passes.contract import contract
from autograd_compiler.passes.inline import gather, inline
from autograd_compiler.passes.ordering import hasten_outputs
from autograd_compiler.passes.reciprocals import use_reciprocals
from autograd_compiler.passes.recurrence import narrow_scans, widen_scans
from autograd_compiler.passes.regroup import associate, factor
from autograd_compiler.passes.rules import FINAL, POWERS, RULES
from autograd_compiler.passes.share import share
from autograd_compiler.passes.simplify import Simplifier


def optimise(program: Program, *, integer_data: bool = False) -> Program:
    """What the back end compiles. It has no `stop_gradient`, so never differentiate it."""
    tidy = Simplifier(integer_data, RULES + POWERS + FINAL).program
    program = reorganise(tidy(program), integer_data)
    return hasten_outputs(widen_scans(tidy(inline(program))))


def reorganise(program: Program, integer_data: bool = False) -> Program:
    """Chooses the algorithm, as small definitions, not yet inlined. Keeps derivatives."""
    tidy = Simplifier(integer_data, RULES + POWERS).program
    program = share(narrow_scans(tidy(program)), invariants=False)
    program = tidy(gather(narrow_scans(use_reciprocals(program))))
    program = contract(factor(program, integer_data))
    program = share(associate(tidy(program)))
    return narrow_scans(tidy(program))
