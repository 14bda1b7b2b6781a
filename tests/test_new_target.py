"""A target that no snippet names works with the portable ones, as docs/architecture.md promises."""

import numpy as np
import pytest

from autograd_compiler.options import Options
from autograd_compiler.runtime.function import compile_function
from autograd_compiler.syntax import read_program
from autograd_compiler.target import Target


@pytest.mark.parametrize(
    "target", [Target("sse4", 16, 16, ("sse4.2",)), Target("avx", 32, 16, ("avx",))]
)
def test_a_row_of_the_table_is_all_that_a_target_needs(target):
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 103)).astype(np.float32)
    a[::7] = b[::7] = 0  # `atan2` picks out these lanes, and computes them one at a time
    program = read_program("Y<103>[i] = sqrt(A[i]) * exp(B[i]) + atan2(A[i], B[i]) + sin(B[i])")
    y = compile_function(program, Options("float", target))(a, b)
    np.testing.assert_allclose(y, np.sqrt(a) * np.exp(b) + np.arctan2(a, b) + np.sin(b), rtol=1e-5)
