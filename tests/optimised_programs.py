"""Makes programs for the optimiser's tests, and compares them before and after it."""

import numpy as np

from autograd_compiler.harness import reference
from autograd_compiler.passes.cost import Model
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def kernel(text, outputs=None, **sizes):
    return bind_sizes(read_program(text, outputs=outputs), sizes)


def step(program, *wrt):
    return gradient(program, wrt, with_value=True)


def draw(program):
    random = np.random.default_rng(0)
    return {
        tensor.name: random.integers(0, 2, shape)
        if tensor.integer
        else random.uniform(-2, 2, shape)
        for tensor in program.inputs
        for shape in [tuple(extent.value for extent in tensor.shape)]
    }


def assert_same(program, rewritten, inputs, **options):
    assert (rewritten.inputs, rewritten.outputs) == (program.inputs, program.outputs)
    expected = reference.evaluate(program, inputs, **options)
    for name, value in reference.evaluate(rewritten, inputs, **options).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-9, atol=1e-9, err_msg=name)


def checked(program, **inputs):
    """The optimised program, once its values are seen to be the original's."""
    optimised = optimise(program)
    assert_same(program, optimised, draw(program) | {k: np.array(v) for k, v in inputs.items()})
    return optimised


def stored_elements(program):
    """The total size of the program's intermediate tensors."""
    model = Model(program)
    tensors = (definition.tensor for definition in program.definitions)
    return round(sum(model.elements(t) for t in tensors if t not in program.outputs))
