"""Tunes a plain schedule."""

from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.schedule.plan import Schedule


def tune(schedule: Schedule, program: Program, options: Options) -> Schedule:
    return schedule
