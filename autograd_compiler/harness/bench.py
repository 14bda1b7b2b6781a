"""Times a case's kernel, as Python calls it, and relates the time to its work."""

from __future__ import annotations

import timeit
from dataclasses import dataclass, replace

from autograd_compiler.cases import Case
from autograd_compiler.errors import ArgumentError, LimitError
from autograd_compiler.harness.check import (
    MOST_BYTES,
    MOST_DRAWS,
    draw_arguments,
    elements,
    program_inputs,
)
from autograd_compiler.harness.inputs import Source
from autograd_compiler.harness.sizes import choose_sizes
from autograd_compiler.ir.expr import Apply, Reduce, all_of
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.guards import peel
from autograd_compiler.passes.scope import evaluations, scope_of
from autograd_compiler.pipeline import optimised_program
from autograd_compiler.runtime.function import compile_function
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import ELEMENT_BYTES

_WORK = 200_000_000  # the operations that open sizes aim at
_ROUNDS, _ROUND_SECONDS = 7, 0.02


@dataclass(frozen=True)
class Timing:
    seconds: float  # for one call, in the best of several rounds
    gflops: float  # counting the optimised program's arithmetic
    gbytes_per_second: float  # counting each input and output once
    sizes: dict[str, int]  # what was chosen for the open sizes


def bench_case(case: Case, options: Options) -> Timing:
    sizes = choose_sizes(case.forward, _WORK)
    moved = ELEMENT_BYTES[case.dtype] * elements(case.program.inputs + case.program.outputs, sizes)
    if moved > MOST_BYTES:
        raise LimitError(
            f"the tensors of {case.name} take {moved / 2**30:.3g} GiB, "
            f"and `bench` stops at {MOST_BYTES / 2**30:g} GiB",
            hint='time it at smaller "sizes"',
        )
    options = replace(options, dtype=case.dtype)
    function = compile_function(case.program, options)
    source = Source(case.forward, sizes, case.dtype, case.ranges)
    for tries_left in reversed(range(MOST_DRAWS)):
        arguments = tuple(program_inputs(case, *draw_arguments(case, source)).values())
        try:
            function(*arguments, **sizes)
            break
        except ArgumentError:
            if not tries_left:
                raise
            source.after_fault()
    timer = timeit.Timer(lambda: function(*arguments, **sizes))
    calls = max(1, int(_ROUND_SECONDS / timer.timeit(1)))
    seconds = min(timer.repeat(_ROUNDS, calls)) / calls
    optimised = optimised_program(bind_sizes(case.program, sizes), options)
    return Timing(seconds, _arithmetic(optimised) / seconds / 1e9, moved / seconds / 1e9, sizes)


def _arithmetic(program: Program) -> float:
    """One for each use of an operator or a function, and one for each term of a reduction."""
    model, total = Model(program), 0.0
    for definition in program.definitions:
        for node, scope in evaluations(definition.body, scope_of(definition)):
            if isinstance(node, Reduce):
                total += model.steps(scope.enter(node.axes).given(all_of(peel(node.body)[0])))
            elif isinstance(node, Apply) and node.op != "select" and not OPS[node.op].condition:
                total += model.steps(scope)
    return total
