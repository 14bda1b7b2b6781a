"""Every pass from a program to its C, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autograd_compiler.emit.interface import Interface
from autograd_compiler.emit.source import source_file
from autograd_compiler.ir.program import Program
from autograd_compiler.lower.steps import lower, lower_requirements
from autograd_compiler.options import Options
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.schedule.carries import carry_additions
from autograd_compiler.schedule.in_place import write_in_place
from autograd_compiler.schedule.plain import plain_schedule
from autograd_compiler.schedule.plan import Schedule
from autograd_compiler.schedule.tune import tuned_schedule
from autograd_compiler.target import TARGETS


@dataclass(frozen=True)
class Code:
    source: str
    header: str  # empty for C++, whose source stands alone
    techniques: frozenset[str]  # what the schedule uses: "packing", "threads", …


def generate(program: Program, options: Options) -> Code:
    optimised = optimised_program(program, options)
    schedule = scheduled(optimised, options)
    target = options.target if options.tuned else TARGETS["generic"]
    versions = {target: lower(schedule, options.dtype)}
    if options.portable and target.features:
        plain = scheduled(optimised, replace(options, tuned=False))
        versions[TARGETS["generic"]] = lower(plain, options.dtype)
    interface = Interface(program, options.dtype, options.parameters)
    source = source_file(interface, lower_requirements(program), versions, options.lang)
    return Code(source, interface.header() if options.lang == "c" else "", schedule.techniques)


def optimised_program(program: Program, options: Options) -> Program:
    program = solve(program)
    if not options.tuned:
        return program
    return optimise(program, integer_data=options.dtype == "int", typical_sizes=options.estimates)


def scheduled(optimised: Program, options: Options) -> Schedule:
    plain = plain_schedule(optimised, options.dtype)
    schedule = tuned_schedule(plain, optimised, options) if options.tuned else plain
    if options.dtype == "float":
        schedule = carry_additions(schedule, plain, optimised.inputs)
    return schedule if options.parameters is None else write_in_place(schedule, optimised)
