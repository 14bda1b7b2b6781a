"""A matrix over all pairs of points is recomputed or made a block at a time, never stored whole."""

from math import prod

import pytest

from autograd_compiler import pipeline
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.syntax import read_program
from autograd_compiler.target import target_named

POINTS = 20_000
RBF = "Y[i] = sum[j](exp(-sum[d]((X<N,{0}>[i,d] - Z<N,{0}>[j,d]) ** 2)) * b[j])"


@pytest.mark.parametrize(
    "text",
    [
        *(RBF.format(dimensions) for dimensions in (3, 8, 64)),
        "Y[i] = min[j](sum[d]((X<N,32>[i,d] - Z<N,32>[j,d]) ** 2))",
        "y = sum[i,j](sqrt(1 + sum[d]((X<N,8>[i,d] - X[j,d]) ** 2)))",
        "Y = attention(Q<1,N,64>, K<1,N,64>, V<1,N,64>)",
    ],
)
def test_no_temporary_holds_every_pair(text):
    forward, options = (
        read_program(text.replace("N", str(POINTS))),
        Options("float", target_named("avx2")),
    )
    for program in (forward, gradient(forward, (), with_value=True)):
        schedule = pipeline.scheduled(pipeline.optimised_program(program, options), options)
        for tensor in schedule.tensors:
            assert prod(extent.value for extent in tensor.shape) < POINTS**2 / 10, tensor.name
