"""Every pass from a program to its C, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autograd_compiler.emit.interface import Files, Interface, Version
from autograd_compiler.ir.printer import print_program
from autograd_compiler.ir.program import Program
from autograd_compiler.lower.steps import lower, lower_requirements
from autograd_compiler.options import Options
from autograd_compiler.passes.optimise import optimise
from autograd_compiler.passes.solve import solve
from autograd_compiler.schedule.in_place import write_in_place
from autograd_compiler.schedule.plain import plain_schedule
from autograd_compiler.schedule.plan import Schedule
from autograd_compiler.schedule.printer import print_schedule
from autograd_compiler.schedule.tune import tuned_schedule
from autograd_compiler.target import TARGETS

__all__ = ["STAGES", "Code", "Options", "generate", "optimised_program", "show_stage"]

STAGES = ("optimised", "schedule", "c")


@dataclass(frozen=True)
class Code:
    source: str
    header: str  # empty for C++, whose source stands alone
    techniques: frozenset[str]


def generate(program: Program, options: Options) -> Code:
    optimised = optimised_program(program, options)
    target = options.target if options.tuned else TARGETS["generic"]
    schedules = [(target, _scheduled(optimised, options))]
    if options.portable and target.features:
        schedules.append((TARGETS["generic"], _scheduled(optimised, replace(options, tuned=False))))
    versions = [Version(target, lower(schedule, options.dtype)) for target, schedule in schedules]
    requirements = lower_requirements(program)
    files, techniques = Files(_interface(program, options)), schedules[0][1].techniques
    if options.lang == "c++":
        return Code(files.cpp_source(requirements, versions), "", techniques)
    return Code(files.c_source(requirements, versions), files.header(), techniques)


def show_stage(program: Program, options: Options, stage: str) -> str:
    if stage == "c":
        return generate(program, options).source
    optimised = optimised_program(program, options)
    if stage == "optimised":
        return print_program(optimised)
    return print_schedule(_scheduled(optimised, options))


def optimised_program(program: Program, options: Options) -> Program:
    program = solve(program)
    if not options.tuned:
        return program
    return optimise(program, integer_data=options.dtype == "int", typical_sizes=options.estimates)


def _scheduled(program: Program, options: Options) -> Schedule:
    schedule = tuned_schedule(program, options) if options.tuned else plain_schedule(program)
    return schedule if options.parameters is None else write_in_place(schedule, program)


def _interface(program: Program, options: Options) -> Interface:
    tensors = program.inputs + program.outputs
    if options.parameters is not None:
        named = {tensor.name: tensor for tensor in reversed(tensors)}
        tensors = tuple(named[name] for name in options.parameters)
    return Interface(
        program, tensors, options.parameters is not None, options.dtype, print_program(program)
    )
