"""A branch that is not taken adds no NaN, though a reduction or a statement lies in between."""

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler.harness.reference import evaluate
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_program
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.higher import hvp
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.syntax import read_program

# Statements from `x` to `y`, a value of `x`, and the gradient there.
SLOPES = [
    ("y = relu(sum[k](sqrt(x[k])) - 5)", [0, 4], [0, 0]),
    ("y = max(sum[k](log(x[k])), x[1])", [0, 4], [0, 1]),
    ("y = clamp(sum[k](1 / x[k]), -1, 1) + x[0]", [0, 4], [1, 0]),
    ("y = min(sqrt(sum[k](x[k]**0.3)), -1)", [0, 4], [0, 0]),
    ("L[i] = log(x[i]); y = sum[i](select(x[i] > 1, L[i], 0))", [0, -1, 4], [0, 0, 0.25]),
    ("E[i] = exp(x[i]); y = sum[i](select(x[i] < 20, log1p(E[i]), x[i]))", [0, 1e4], [0.5, 1]),
    ("L[i] = log(x[i]); M[i] = L[i]*x[i]; y = sum[i](select(x[i] > 0, M[i], 0))", [0, 1], [0, 1]),
    ("L[i] = log(x[i]); y = L[1] + L[2]", [0, 1, 2], [0, 1, 0.5]),
    ("L[i] = log(x[i]); y = sum[n in 1:3](L[int(x[n])])", [0, 2, 2], [0, 0, 1]),
    ("S[i] = sqrt(x[i]); y = max[i](S[i])", [0, 4], [0, 0.25]),
    ("r = sqrt(sum[k](x[k]**2)); y = sum[k](select(x[k] > 0, x[k] / r, x[k]))", [0, 0], [1, 1]),
    (
        "D[i,j] = sqrt((x[i] - x[j])**2); y = sum[i,j](select(i != j, 1 / D[i,j], 0))",
        [0, 2],
        [0.5, -0.5],
    ),
    ("D[i,j] = sqrt((x[i] - x[j])**2); y = sum[i, j in 0:i](D[i,j])", [0, 2], [-1, 1]),
    (
        "scan t { C[t] = sqrt(pad(H[t-1], 0.0) + x[t]); H[t] = select(x[t] > 0, C[t], 0); }"
        "y = sum[t](H[t])",
        [0, 4],
        [0, 0.25],
    ),
    ("n = sqrt(sum[k](x[k]**2)); y = sum[k](x[k] * min(1, 2 / n))", [0, 0], [1, 1]),
    ("R[i] = relu(x[i]); y = sum[i](sqrt(R[i]))", [-1, 4], [0, 0.25]),
    ("y = sqrt(sum[k](relu(x[k])**2))", [-1, -2], [0, 0]),
    ("R[i] = max(x[i], 0); m = sum[k](R[k]*R[k]) / 2; y = m**0.5", [-1, -2], [0, 0]),
    ("P<3>[i] = pad(x[i], 0.0); y = sum[i](sqrt(P[i]))", [1, 4], [0.5, 0.25]),
]


@pytest.mark.parametrize(("text", "x", "slopes"), SLOPES)
def test_slopes(text, x, slopes):
    program, x = read_program(f"def f(x<{len(x)}>) -> y {{ {text}; }}"), np.array(x, float)
    backward, derived = gradient(program, ["x"]), tangent(program, ["x"])
    for each in (backward, read_program(print_program(backward))):
        np.testing.assert_allclose(evaluate(each, {"x": x, "dy": 1.0})["dx"], slopes, rtol=1e-14)
    forward = [evaluate(derived, {"x": x, "tx": unit})["ty"] for unit in np.eye(len(x))]
    np.testing.assert_allclose(forward, slopes, rtol=1e-14)


def test_compiled_rows_are_judged_one_by_one():
    kernel = ac.kernel("Y[n] = relu(sum[k](sqrt(X[n,k])) - 5)")
    x, expected = np.array([[0.0, 4.0], [16.0, 4.0]]), [[0, 0], [0.125, 0.25]]
    assert kernel.grad()(x, np.ones(2)).tolist() == expected
    forward, backward = kernel.vjp()
    values = dict(zip(forward.outputs, np.atleast_2d(forward(x)), strict=True))
    saved = [values[name] for name in backward.inputs[1:-1]]
    assert backward(x, *saved, np.ones(2)).tolist() == expected


def test_a_gradient_that_only_happens_to_be_zero_is_no_branch():
    program = read_program("s = sqrt(x); y = relu((s - c)**2 + 1)")
    at_the_minimum = {"x": 4.0, "c": 2.0, "dy": 1.0, "tx": 1.0}
    assert evaluate(hvp(program, ["x"]), at_the_minimum)["tdx"] == 0.125
    assert np.isnan(evaluate(gradient(program, ["x"]), {"x": 0.0, "c": 0.0, "dy": 1.0})["dx"])


@pytest.mark.parametrize(
    "layer",
    [
        "Z = softmax(X)",
        "Z = layer_norm(X, g, b)",
        "s[n] = sqrt(sum[d](X[n,d]**2) + eps); Z[n,d] = X[n,d] / s[n]",
        "v[d] = sum[n](X[n,d]**2) - m[d]**2; Z[n,d] = X[n,d] * rsqrt(v[d] + 1e-5)",
        "S[n,d] = sqrt(X[n,d]); Z = dense(S, W, b)",
        "S<N,D>[n,d] = log(X[n,d]); Z[n,p] = S[n,p+r]*F[r]",
    ],
)
def test_no_guard_is_carried_into_a_contraction_or_to_a_finite_slope(layer):
    text = print_program(gradient(read_program(f"{layer}; Y[i,j] = relu(Z[i,j])"), []))
    assert text.count("> 0.0") == 1


def test_guards_do_not_pile_up_along_a_program():
    def length(statements):
        line = "S{0}[i] = sqrt(T{0}[i]); T{1}[i] = select(W[i] > {0}, S{0}[i], relu(T{0}[i]));"
        program = read_program("".join(line.format(n, n + 1) for n in range(statements)))
        derived = gradient(program, ["T0"]), tangent(program, ["T0"])
        return sum(1 for each in derived for _ in walk(*each.statements))

    assert length(60) <= 3.5 * length(20)
