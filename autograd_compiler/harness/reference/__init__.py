"""The oracle: a program's values and gradients in float64, computed by NumPy from its IR alone.

It imports no pass, no lowering and no derivative rule of the compiler. Its gradients come from the
forward program, by a reverse mode of its own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_compiler.harness.reference.rounding import Array, Rounding
from autograd_compiler.harness.reference.run import DataFault, Run
from autograd_compiler.ir.program import Program
from autograd_compiler.syntax.sizes import solve_sizes

__all__ = ["DataFault", "evaluate", "gradients"]


def evaluate(
    program: Program,
    inputs: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    integer_data: bool = False,
) -> dict[str, Array]:
    """The outputs by name. `sizes` need only have those that no input's shape fixes."""
    run = Run(program, inputs, _all_sizes(program, inputs, sizes), Rounding(), integer_data)
    return {name: samples[0, ...] for name, samples in run.outputs().items()}


def gradients(
    program: Program,
    inputs: Mapping[str, Any],
    seeds: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """The gradient of every real input, by the input's name, given each output's by its name."""
    run = Run(program, inputs, _all_sizes(program, inputs, sizes), Rounding())
    return {name: samples[0, ...] for name, samples in run.gradients(seeds, inputs).items()}


def _all_sizes(
    program: Program, inputs: Mapping[str, Any], given: Mapping[str, int] | None
) -> Mapping[str, int]:
    given = dict(given or {})
    if given.keys() >= set(program.sizes):
        return given
    shapes = {tensor.name: np.shape(inputs[tensor.name]) for tensor in program.inputs}
    return solve_sizes(program, shapes, given)
