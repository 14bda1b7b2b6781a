"""`show`: one kernel, at any stage between its text and its C."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from autograd_compiler import pipeline
from autograd_compiler.cases import Case
from autograd_compiler.cli.arguments import STAGES
from autograd_compiler.errors import ArgumentError
from autograd_compiler.ir.latex import latex_program
from autograd_compiler.ir.printer import print_program
from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.passes.cost import operations
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.passes.optimiser.simplify import simplify
from autograd_compiler.schedule.printer import print_schedule
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def show_text(arguments: Namespace, options: Options) -> str:
    dtype = arguments.dtype or "float"
    forward = read_program(arguments.text, outputs=arguments.outputs, integer_data=dtype == "int")
    forward = bind_sizes(forward, arguments.sizes)
    return _show(forward, _derive(forward, arguments), arguments, replace(options, dtype=dtype))


def show_case(case: Case, arguments: Namespace, options: Options) -> str:
    forward = bind_sizes(case.forward, arguments.sizes)
    options = replace(options, dtype=case.dtype)
    if arguments.grad or arguments.jvp:
        return _show(forward, _derive(forward, arguments), arguments, options)
    derived = bind_sizes(case.program, arguments.sizes)
    return _show(forward, derived, arguments, replace(options, parameters=case.parameters))


def _derive(forward: Program, arguments: Namespace) -> Program:
    if arguments.jvp:
        return tangent(forward, arguments.jvp)
    return gradient(forward, arguments.grad) if arguments.grad else forward


def _show(forward: Program, derived: Program, arguments: Namespace, options: Options) -> str:
    def stage_text(stage: str) -> str:
        if stage in ("schedule", "c", "header"):
            return _code(stage, derived, options).rstrip("\n")
        program = forward if stage == "forward" else _rewritten(stage, derived, options)
        if arguments.latex:
            return latex_program(program)
        text = print_program(program).rstrip("\n")
        if not arguments.stage:
            return text
        return (
            f"{_counts(program, derived if stage in ('simplified', 'optimised') else None)}\n{text}"
        )

    if arguments.stage != "all":
        return stage_text(arguments.stage or "simplified")
    stages = [stage for stage in STAGES if (stage, options.lang) != ("header", "c++")]
    return "\n\n".join(f"# ---- {stage} ----\n{stage_text(stage)}" for stage in stages)


def _rewritten(stage: str, derived: Program, options: Options) -> Program:
    if stage == "simplified":
        return simplify(derived, integer_data=options.dtype == "int")
    return pipeline.optimised_program(derived, options) if stage == "optimised" else derived


def _code(stage: str, program: Program, options: Options) -> str:
    if options.lang == "c++" and program.sizes:
        example = ",".join(f"{size}=16" for size in program.sizes)
        raise ArgumentError("C++ arrays need every size", hint=f"add --sizes {example}")
    if stage == "schedule":
        optimised = pipeline.optimised_program(program, options)
        return print_schedule(pipeline.scheduled(optimised, options))
    code = pipeline.generate(program, options)
    return code.header if stage == "header" else code.source


def _counts(program: Program, before: Program | None) -> str:
    """A comment, so that what is printed still parses."""
    text = f"# {operations(program):,} operations"
    if before is not None:
        text += f", from {operations(before):,} as derived"
    if program.sizes:
        text += " (estimated, since sizes are open: bind them with --sizes)"
    return text
