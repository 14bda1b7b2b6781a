"""The optimiser: the tensor passes in order. Inputs and outputs stay exactly as they are."""

from __future__ import annotations

from autograd_compiler.ir.program import Program
from autograd_compiler.passes.contract import contract
from autograd_compiler.passes.inline import gather, inline
from autograd_compiler.passes.reciprocals import use_reciprocals
from autograd_compiler.passes.recurrence import narrow_scans
from autograd_compiler.passes.regroup import associate, factor
from autograd_compiler.passes.rules import FINAL, POWERS, RULES
from autograd_compiler.passes.share import share
from autograd_compiler.passes.simplify import Simplifier


def optimise(program: Program, *, integer_data: bool = False) -> Program:
    """What the back end compiles. It has no `stop_gradient`, so never differentiate it."""
    tidy = Simplifier(integer_data, RULES + POWERS + FINAL).program
    program = reorganise(tidy(program), integer_data)
    program = share(use_reciprocals(program))
    return tidy(inline(narrow_scans(tidy(program))))


def reorganise(program: Program, integer_data: bool = False) -> Program:
    """Chooses the algorithm, and leaves open what is stored. Derivatives are kept."""
    tidy = Simplifier(integer_data, RULES + POWERS).program
    program = tidy(gather(narrow_scans(share(tidy(program)))))
    program = contract(factor(program, integer_data))
    return tidy(associate(tidy(program)))
