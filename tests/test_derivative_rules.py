"""The rules at kinks, zeros and the ends of the range, in both modes, against known values."""

from math import inf, isnan, log

import numpy as np
import pytest

from autograd_compiler.harness.reference import evaluate
from autograd_compiler.ir.ops import OPS, fold
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.syntax import read_program

# A kernel of `x`, a value of `x`, and the gradient there.
SLOPES = [
    ("x[0] / x[1]", [1e200, 1e200], [1e-200, -1e-200]),
    ("x[0] / x[1]", [1e-200, 1e-200], [1e200, -1e200]),
    ("atan2(x[0], x[1])", [1e200, 1e200], [5e-201, -5e-201]),
    ("atan2(x[0], x[1])", [1e-200, -1e-200], [-5e199, -5e199]),
    ("sigmoid(x[0]) + sigmoid(x[1]) + tanh(x[2])", [-1e4, 1e4, 1e4], [0, 0, 0]),
    ("erf(x[0])", [1e200], [0]),
    ("expm1(x[0])", [-100], [np.exp(-100)]),
    ("rsqrt(x[0])", [1e-200], [-5e299]),
    ("x[0] ** x[1]", [0, 2], [0, 0]),
    ("x[0] ** x[1]", [0, 1], [1, 0]),
    ("x[0] ** x[1]", [0, 0], [0, 0]),
    ("x[0] ** x[1]", [2, 0], [0, log(2)]),
    ("x[0] ** 3 + x[1] ** 0 + 0 ** x[2]", [-2, 0, 2], [12, 0, 0]),
    ("sum[k in 0:3](x[0] ** k)", [0], [1]),
    ("abs(x[0]) + relu(x[1])", [0, 0], [0, 0]),
    ("max(x[0], x[1]) + 3*min(x[0], x[2])", [1, 1, 1], [2, 0.5, 1.5]),
    ("clamp(x[0], x[1], x[2])", [1, 1, 2], [1, 0, 0]),
    ("clamp(x[0], x[1], x[2])", [0, 3, 2], [0, 0, 1]),
    ("x[0] * stop_gradient(x[0]) + floor(x[1]) + x[1] // 2", [3, 1.5], [3, 0]),
    ("select(x[0] > 1, log(x[0]), 3*x[0])", [0], [3]),
    ("select(x[0] < 1, x[0], sqrt(-x[1]) / x[0])", [0, 1], [1, 0]),
    ("select(x[0] > 1, sqrt(sum[k](log(x[k]))), x[1])", [0, 0], [0, 1]),
    ("sqrt(select(x[0] > 0, x[0], 0))", [-1], [0]),
    ("sqrt(relu(x[0])) + max(sqrt(x[1]), 1)", [-1, 0], [0, 0]),
    (" + ".join(f"select(x[0] > {n}, log(x[0]), 1)" for n in range(1, 8)), [0], [0]),
    ("max[k](x[k])", [-3, -1, -1], [0, 1, 0]),
    ("min[i in 0:2, j in 0:2](x[2*j + i])", [5, 1, 1, 1], [0, 0, 1, 0]),
    ("max[i in 0:2, j in 0:i+2](x[i + 2*j])", [0, 1, 1, 1, 0, 0], [0, 0, 1, 0, 0, 0]),
    ("max[k](sqrt(x[k]))", [0, 4], [0, 0.25]),
    ("max[i in 0:3, j in 0:i+1](sqrt(x[i]*j))", [0, 0, 2], [0, 0, 0.5]),
    ("max[k in 1:1](x[k]) + prod[k in 1:1](x[k])", [2], [0]),
    ("logsumexp[k](x[k])", [1e20, 1e20], [0.5, 0.5]),
    ("logsumexp[k](x[k])", [-1e20, -1e20, -inf], [0.5, 0.5, 0]),
    ("logsumexp[k](x[k])", [-inf, -inf], [0, 0]),
    ("max[i in 0:1](2 * logsumexp[k in 0:2](x[k+i]))", [1e20, 1e20], [1, 1]),
    ("prod[k](x[k])", [5, 0, 3], [0, 15, 0]),
    ("prod[k](x[k])", [0, 2, 0], [0, 0, 0]),
]


@pytest.mark.parametrize(("text", "x", "slopes"), SLOPES)
def test_slopes(text, x, slopes):
    program, x = read_program(f"def f(x<{len(x)}>) -> y {{ y = {text}; }}"), np.array(x, float)
    reverse = evaluate(gradient(program, ["x"]), {"x": x, "dy": 1.0})["dx"]
    np.testing.assert_allclose(reverse, slopes, rtol=1e-14, equal_nan=False)
    derived = tangent(program, ["x"])
    forward = [evaluate(derived, {"x": x, "tx": unit})["ty"] for unit in np.eye(len(x))]
    np.testing.assert_allclose(forward, slopes, rtol=1e-14, equal_nan=False)


def test_second_derivative_of_a_product_with_zeros():
    first = gradient(read_program("y = prod[k](x<3>[k])"), ["x"])
    inputs = {"x": np.array([0.0, 2.0, 0.0]), "dy": 1.0, "tx": np.array([1.0, 0.0, 0.0])}
    assert evaluate(tangent(first, ["x"]), inputs)["tdx"].tolist() == [0, 0, 2]


@pytest.mark.parametrize("op", [op for op in OPS if op not in ("neg", "truncating_divide")])
def test_folding_agrees_with_the_reference(op):
    arity = OPS[op].arity
    args = [f"x[{n},i]" for n in range(arity)]
    if op in ("select", "&&", "||", "!"):
        args = [f"({arg} != 0)" if op != "select" or arg == args[0] else arg for arg in args]
    text = f"{op}({', '.join(args)})" if op[0].isalpha() or op == "!" else f" {op} ".join(args)
    text = f"select({text}, 1.0, 0.0)" if OPS[op].condition else text
    values = [-inf, -2.5, 0.0, 0.5, 3.0, inf, float("nan")]
    x = np.array(np.meshgrid(*[values] * arity)).reshape(arity, -1)
    expected = evaluate(read_program(f"def f(x<{arity},N>) -> y<N> {{ y[i] = {text}; }}"), {"x": x})
    for column, value in zip(x.T, expected["y"], strict=True):
        got = fold(op, *column)
        assert isnan(got) and isnan(value) or got == pytest.approx(value, rel=1e-14), column
