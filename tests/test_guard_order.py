"""What keeps a read in range, or a divisor from being 0, is tested first in every derived program.

That may be a condition, or a loop that has no steps.
"""

import numpy as np
import pytest

from autograd_compiler.harness.reference import evaluate, gradients
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.syntax import read_program

HEADER = "def f(X<N>, Z<N,64>, V<64>, W<K>, length<N>: int, ids<N>: int) -> Y<N>"
ROW = "tanh(sum[d](Z[n,d]))"

# `K` is 0. Row 0 has length 0, and its id is padding.
BODIES = [
    "Y[n] = sum[j in 0:length[n]](select(X[ids[n]] > 0, tanh(sum[d](Z[ids[n],d])) * V[j], 0))",
    f"Y[n] = sum[j in 0:length[n]](select(n % length[n] == 0, {ROW} * V[j], 0))",
    f"Y[n] = select(ids[n] >= 0, sum[j in 0:length[ids[n]]]({ROW} * V[j]), 0)",
    "Y[n] = sum[j in 0:length[0]](tanh(sum[d](Z[ids[n],d])) * V[j])",
    "Y[n] = sum[k](W[k] * tanh(sum[d](Z[n//K, d])))",
    f"Y[n] = sum[k](select(n % K == 0, W[k] * {ROW}, 0))",
    "Y[n] = sum[k](select(n % K == 0 && X[n] > 0, X[n] * W[k], 0))",
    "L[n] = log(X[n]); Y[n] = sum[k](select(n % K == 0, L[n] * W[k], 0))",
    "Y[n] = select(K > 0 && n % K == 0, X[n], 0)",
    "Y[n] = select(K != 0 && n % K == 0, X[n], 0)",
    "Y[n] = select(N//4 != 0 && n % (N//4) == 0, X[n], 0)",
    "Y[n] = select(n > 0, sum[j in 0:3//n, e](sin(sum[d](Z[n-1,d] * Z[n,d]) * V[j] * V[e])), 0)",
]


@pytest.mark.parametrize("body", BODIES)
def test_nothing_fails_that_the_kernel_does_not_evaluate(body):
    program, rng = read_program(f"{HEADER} {{ {body}; }}"), np.random.default_rng(0)
    shapes = {"X": 3, "Z": (3, 64), "V": 64, "W": 0}
    reals = {name: rng.uniform(0.001, 0.03, shape) for name, shape in shapes.items()}
    inputs = {**reals, "length": np.array([0, 1, 2]), "ids": np.array([-1, 2, 1])}
    seed = np.array([1.0, 2.0, 3.0])
    value, slopes = evaluate(program, inputs)["Y"], gradients(program, inputs, {"Y": seed})
    directions = {"t" + name: array for name, array in reals.items()}
    change = sum(np.vdot(slopes[name], array) for name, array in reals.items())

    for prepared in (solve, lambda each: optimise(solve(each))):
        np.testing.assert_allclose(evaluate(prepared(program), inputs)["Y"], value)
        found = evaluate(prepared(gradient(program, [])), {**inputs, "dY": seed})
        for name in reals:
            np.testing.assert_allclose(found["d" + name], slopes[name])
        found = evaluate(prepared(tangent(program, [])), inputs | directions)
        np.testing.assert_allclose(found["tY"] @ seed, change)
