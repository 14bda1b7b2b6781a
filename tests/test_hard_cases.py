"""Kinds of kernel that have broken tensor compilers, each with its value and gradients written out.

Each goes through the reference, plain C and tuned C. The tuned C also runs on the case repeated
many times over, so that vector code meets the same values.
"""

# ruff: noqa: E501 (the table keeps a case to a line)

import json
from dataclasses import replace
from math import atan, cos, cosh, e, erf, exp, inf, log, nan, pi, sin, tanh
from pathlib import Path

import numpy as np
import pytest
from generated.native import TOOLCHAINS, Call, Unit, run_units

import autograd_compiler as ac
from autograd_compiler.harness import reference
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.batch import batch
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes, solve_sizes
from autograd_compiler.target import target_named

SAMPLES = json.loads(Path(__file__).with_name("hard_cases.json").read_text("utf-8"))
COPIES = 37


def like(kernel, inputs, value, gradients, dtype="float64"):
    """The output's gradient is 1, 10, 100, …, so a result's digits show which terms it holds."""
    seed = 10.0 ** np.arange(np.size(value)).reshape(np.shape(value))
    fields = {"inputs": inputs, "value": value, "seed": seed, "gradients": gradients}
    return {"name": kernel, "kernel": kernel, "dtype": dtype, **fields}


def unary(body, x, y, slopes, dtype="float64"):
    gradients = {"X": np.array(slopes) * 10.0 ** np.arange(len(x))}
    return like(f"Y[i] = {body};", {"X": x}, y, gradients, dtype)


X3, X4 = {"X": [1.0, 2.0, 3.0]}, {"X": [1.0, 2.0, 3.0, 4.0]}
# fmt: off
MORE = [
    # Subscripts that must be solved.
    like("Y<2>[i] = X<4>[i+i];", X4, [1, 3], {"X": [1, 0, 10, 0]}),
    like("Y<4>[i] = X<4>[3-i];", X4, [4, 3, 2, 1], {"X": [1000, 100, 10, 1]}),
    like("Y<5>[i] = X<3>[i//2];", X3, [1, 1, 2, 2, 3], {"X": [11, 1100, 10000]}),
    like("Y<5>[i] = X<3>[(1-i) % 3];", X3, [2, 1, 3, 2, 1], {"X": [10010, 1001, 100]}),
    like("Y<4>[i] = X<3>[(i+1) // -2 + 2];", X3, [2, 2, 1, 1], {"X": [1100, 11, 0]}),
    like("Y<4>[i] = X<3>[i % -3 + 2];", X3, [3, 1, 2, 3], {"X": [10, 100, 1001]}),
    like("Y<4>[i] = X<4>[(i*i) % 4];", X4, [1, 2, 1, 2], {"X": [101, 1010, 0, 0]}),
    like("Y<4>[i] = X<3>[(i*4000000000 + 1) % 3];", X3, [2, 3, 1, 2], {"X": [100, 1001, 10]}),
    like("Y<5>[i] = X<3>[min(max(i-1, 0), 2)];", X3, [1, 1, 2, 3, 3], {"X": [11, 100, 11000]}),
    like("Y<2>[p] = sum[r in 0:2](X<6>[2*p + 3*r]);", {"X": [1.0, 2, 3, 4, 5, 6]}, [5, 9], {"X": [1, 0, 10, 1, 0, 10]}),
    like("Y<2>[i] = X<2,2>[i, 1-i];", {"X": [[1.0, 2], [3, 4]]}, [2, 3], {"X": [[0, 1], [10, 0]]}),
    like("Y<2,2>[i,j] = X<3,3>[i+j, i-j+1];", {"X": np.arange(9.0).reshape(3, 3)}, [[1, 3], [5, 7]], {"X": [[0, 1, 0], [10, 0, 100], [0, 1000, 0]]}),
    like("Y<3>[i] = X<3>[1];", X3, [2, 2, 2], {"X": [0, 111, 0]}),
    like("Y<2>[i] = X<4>[i];", X4, [1, 2], {"X": [1, 10, 0, 0]}),
    like("Y[i] = X[i+1] - X[i];", X3, [1, 1], {"X": [-1, -9, 10]}),
    like("Y<3>[i] = pad(X<3>[2*i-1], 7.0);", X3, [7, 2, 7], {"X": [0, 10, 0]}),
    # The left side, and data as subscripts.
    like("Y<2,2>[i,i] = X[i];", {"X": [5.0, 6.0]}, [[5, 0], [0, 6]], {"X": [1, 1000]}),
    like("Y<2>[i//2] = X<4>[i] * X[i];", X4, [5, 25], {"X": [2, 4, 60, 80]}),
    like("Y<3>[ids[n]] = X[n];", X4 | {"ids": [2, 0, 2, 2]}, [2, 0, 8], {"X": [100, 1, 100, 100]}),
    like("Y[n] = X[a[b[n]]];", X3 | {"a": [2, 2, 0], "b": [1, 0, 2]}, [3, 3, 1], {"X": [100, 0, 11]}),
    like("Y[n] = pad(X[ids[n]], 0.0);", X3 | {"ids": [-1, 1, 3]}, [0, 2, 0], {"X": [0, 10, 0]}),
    like("Y[n] = X[int(u[n]) + 1];", X3 | {"u": [-0.5, 1.0]}, [1, 3], {"X": [1, 0, 10], "u": [0, 0]}),
    # Values that are assigned again, unused, or awkwardly named.
    like("Y[i,j] = X[i,j]; Y[i,j] = Y[j,i] * Y[i,j];", {"X": [[1.0, 2], [3, 4]]}, [[1, 6], [6, 16]], {"X": [[2, 330], [220, 8000]]}),
    like("X[i] = X[i] * X[i];", X3, [1, 4, 9], {"X": [2, 40, 600]}),
    like("U[i] = log(-X[i]); Y[i] = 2 * X[i];", X3, [2, 4, 6], {"X": [2, 20, 200]}),
    like("return[for] = NULL[for] * errno * I;", {"NULL": [2.0], "errno": 3.0, "I": 5.0}, [30], {"NULL": [15], "errno": 10, "I": 6}),
    like("Y[i] = X[i] * i / 2 + 7 // 2;", X3, [3, 4, 6], {"X": [0, 5, 100]}),
    like("Y[i] = X[i] + W[k];", {"X": [1.0, 2.0], "W": [3.0, 4.0]}, [8, 9], {"X": [1, 10], "W": [11, 11]}),
    # Each function at an ordinary point.
    unary("sin(X[i]) + 3 * cos(X[i])", [0.5], [sin(0.5) + 3 * cos(0.5)], [cos(0.5) - 3 * sin(0.5)]),
    unary("erf(X[i])", [0.5], [erf(0.5)], [2 * exp(-0.25) / pi**0.5]),
    unary("tanh(X[i]) + sigmoid(X[i])", [log(3)], [tanh(log(3)) + 0.75], [cosh(log(3)) ** -2 + 3 / 16]),
    unary("log1p(X[i]) - expm1(X[i])", [1.0], [log(2) - e + 1], [0.5 - e]),
    unary("sqrt(X[i]) + rsqrt(X[i]) + X[i] ** 1.5", [4.0], [10.5], [1 / 4 - 1 / 16 + 3]),
    unary("atan2(X[i], 2) + 3 * atan2(2, X[i])", [1.0], [atan(0.5) + 3 * atan(2)], [0.4 - 1.2]),
    unary("clamp(X[i], 2 * X[i] - 3, 5 - X[i] / 2)", [1.0, 3.125, 4], [1, 3.25, 3], [1, 2, -0.5]),
    unary("7 % X[i]", [2.0, -2], [1, -1], [-3, 4]),
    # Kinks, branches and extreme values.
    unary("abs(X[i]) + 2 * relu(X[i])", [0.0, -1, 1], [0, 1, 3], [0, -1, 3]),
    unary("min(X[i], 1) + max(X[i], X[i])", [1.0, 0, 2], [2, 0, 3], [1.5, 2, 1]),
    unary("X[i] % 2 + X[i] // 2 + floor(X[i])", [-0.5, 3.25], [-0.5, 5.25], [1, 1]),
    unary("X[i] * stop_gradient(X[i])", [3.0, -2], [9, 4], [3, -2]),
    unary("select(X[i] != 0, 1 / X[i], 5)", [0.0, 2], [5, 0.5], [0, -0.25]),
    unary("2 * select(X[i] <= 0, X[i], sqrt(X[i]))", [0.0, -4, 4], [0, -8, 4], [2, 2, 0.5]),
    unary("select(X[i] < 9, exp(X[i]), X[i])", [1e4, 1], [1e4, e], [1, e]),
    unary("X[i] ** 0 + X[i] ** 1 + X[i] ** 3", [0.0, -2], [1, -9], [1, 13]),
    unary("0 ** X[i] + 2 ** X[i]", [3.0], [8], [8 * log(2)]),
    unary("log(1 + exp(-abs(X[i]))) + relu(X[i])", [-200.0, 200], [0, 200], [0, 1], "float32"),
    unary("log1p(X[i]) + expm1(X[i])", [1e-20], [2e-20], [2], "float32"),
    unary("rsqrt(X[i])", [1e24, 1e-24], [1e-12, 1e12], [-5e-37, -5e35], "float32"),
    unary("atan2(X[i], 2 * X[i]) + log(X[i])", [1e25], [0.4636476 + 25 * log(10)], [1e-25], "float32"),
    unary("X[i] * 0", [nan, inf, 1], [nan, nan, 0], [0, 0, 0]),
    unary("exp(log(X[i]))", [-1.0, 2], [nan, 2], [nan, 1]),
    # Reductions.
    like("Y = min[k](X[k]);", {"X": [2.0, 1, 1]}, 1, {"X": [0, 1, 0]}),
    like("Y = max[i,j](X[i,j]);", {"X": [[0.0, 5], [5, 5]]}, 5, {"X": [[0, 1], [0, 0]]}),
    like("Y = max[k](X[k] * 0.1 + W[k] * 0.3);", X3 | {"W": [7.0, 9, 1]}, 2.9, {"X": [0, 0.1, 0], "W": [0, 0.3, 0]}),
    like("Y = prod[k](X[k]);", {"X": [0.0, 2, 0]}, 0, {"X": [0, 0, 0]}),
    like("Y<3>[i] = prod[k in 0:i](X<3>[k]);", {"X": [2.0, 0, 5]}, [1, 2, 0], {"X": [10, 200, 0]}),
    like("Y<2>[i] = max[k in 0:i](X<3>[k]);", X3, [-inf, 1], {"X": [10, 0, 0]}),
    like("Y = logsumexp[k](X[k]);", {"X": [500.0, 500, -inf]}, 500 + log(2), {"X": [0.5, 0.5, 0]}, "float32"),
    like("Y<2>[i] = logsumexp[k in 0:3](select(k <= i, X<3>[k], -inf));", {"X": [4.0, 4, 9]}, [4, 4 + log(2)], {"X": [6, 5, 0]}),
    like("Y[i] = X[i] / sum[k](X[k]);", {"X": [1.0, 3]}, [0.25, 0.75], {"X": [-27 / 16, 9 / 16]}),
    like("scan t { Y[t] = X[t] * pad(Y[t-1], 1.0); }", {"X": [2.0, 0, 3]}, [2, 0, 0], {"X": [1, 620, 0]}),
    like("scan t { H[t] = X<5>[t] + 2 * pad(H[t-1], 0.0) + pad(H[t-2], 0.0); } Y = H[4];", {"X": [1.0, 2, 3, 4, 5]}, 81, {"X": [29, 12, 5, 2, 1]}),
    like("scan t reverse { Y[t] = X[t] + pad(Y[t+2], 0.0); }", X3, [4, 2, 3], {"X": [1, 10, 101]}),
]
# fmt: on
MORE_REFUSED = [
    "Y<4>[i] = X<4>[i-1];",
    "Y<4>[i] = X<4>[2*i];",
    "Y<4>[i] = select(i <= 3, X<4>[i+1], 0);",
    "Y<4>[i] = sum[j in 0:i+2](X<4>[j]);",
    "Y<3>[i+j] = X<3>[i] * W<2>[j];",
    "Y<4>[i] = X<4>[i // 0];",
    "Y<4>[i] = X<3>[i];",
    "Y[i] = X<4>[i] * W<5>[i];",
    "Y[i] = X<4>[i] + X[i,i];",
    "Y = (X<4>[i] - T<4>[i]) ** 2;",
    "Y<4>[d] = E<4>[d] / E[e];",
    "Y<4>[i] = max[j](Q<4,2>[i,d] * K<3,2>[j,d]);",
    "scan t { Y<4>[t] = pad(Y[t+1], 0.0) + X<4>[t]; }",
]
HOLDING = {case["name"]: case for case in SAMPLES + MORE if not case.get("refused")}
REFUSED = [case["kernel"] for case in SAMPLES if case.get("refused")] + MORE_REFUSED


def prepared(case):
    """The forward program at the case's sizes, and its inputs by name."""
    program = read_program(case["kernel"])
    inputs = {
        t.name: np.array(case["inputs"][t.name], np.int64 if t.integer else case["dtype"])
        for t in program.inputs
    }
    sizes = solve_sizes(program, {name: array.shape for name, array in inputs.items()})
    return bind_sizes(program, sizes), inputs


def unit_for(case, way):
    forward, inputs = prepared(case)
    program = gradient(forward, tuple(case["gradients"]), with_value=True)
    arrays = [*inputs.values(), np.array(case["seed"], case["dtype"])]
    dtype = "float" if case["dtype"] == "float32" else "double"
    options = Options(dtype, target_named("native"), portable=False)
    if way == "repeated":
        program = batch(program, [tensor.name for tensor in program.inputs])
        program = bind_sizes(program, {program.sizes[0]: COPIES})
        arrays = [np.stack([array] * COPIES) for array in arrays]
    return Unit(program, replace(options, tuned=way != "-O0"), [Call({}, arrays)])


def expect(case, results):
    tolerance = 1e-5 if case["dtype"] == "float32" else 1e-8
    for got, expected in zip(results, [case["value"], *case["gradients"].values()], strict=True):
        assert got.shape[got.ndim - np.ndim(expected) :] == np.shape(expected)
        expected = np.broadcast_to(expected, got.shape)
        np.testing.assert_allclose(got, expected, tolerance, 1e-44, err_msg=case["name"])


def test_all_the_samples_are_there():
    assert len(SAMPLES) == 34 and len(HOLDING) + len(REFUSED) == 34 + len(MORE + MORE_REFUSED)


@pytest.mark.parametrize("name", HOLDING)
def test_reference(name):
    case = HOLDING[name]
    program, inputs = prepared(case)
    ((output, value),) = reference.evaluate(program, inputs).items()
    gradients = reference.gradients(program, inputs, {output: case["seed"]})
    expect(case, [value, *(gradients[name] for name in case["gradients"])])


@pytest.mark.parametrize("way", ["-O0", "tuned", "repeated"])
def test_compiled(way):
    """One test for them all, so that the C compiler runs once."""
    units = {name: unit_for(case, way) for name, case in HOLDING.items()}
    run_units(list(units.values()), TOOLCHAINS["gcc-serial"])
    failures = []
    for name, unit in units.items():
        (call,) = unit.calls
        try:
            assert (call.crash, call.status) == (None, 0), name
            expect(HOLDING[name], call.outputs)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("kernel", REFUSED)
def test_refused(kernel):
    with pytest.raises(ac.Error, match=r"\^"):
        ac.kernel(kernel)
