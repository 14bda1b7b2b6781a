"""Programs print as a person would write them, and read back to the same numbers."""

import numpy as np
import pytest

from autograd_compiler import limits
from autograd_compiler.harness.reference import evaluate
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Tensor
from autograd_compiler.ir.latex import latex_program
from autograd_compiler.ir.printer import print_program, print_statement
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.recursion import with_room
from autograd_compiler.syntax import read_program


@pytest.mark.parametrize(
    "text",
    [
        "dA[i,k] = dC[i,j]*B[k,j];",
        "Y[i] = A[i,k]*X[k] + b[i] - sum[k](Z[i,k]);",
        "dA<2,16>[i,j] = dB[16*i + j];",
        "Y<P>[p] = pad(X[p + r - 1], 0.0)*W[r];",
        "Y<H>[h] = select(0 <= h - r + 1 < H && (h - r)%2 == 0, X[0], 0.0)*W[r];",
        "Y[i] = select(2 <= i < 5 || i != 7, X[i], -inf);",
        "Y[i] = sum[j in 0:i + 1](X[i]*j) + max[j in 1:i](X[j]);",
        "Y<4>[i] = X[3 - i] + X[2*(i//2) + i + 1];",
        "Y = a - (b - c) - a/(b*c) + (-a)**2 - a**(b + c) + (a**b)**c + a*(-b);",
        "Y = -a*b + 0.1 + 1e-30*pi - (-(a//b));",
        "Y[n] = E[ids[n], int(u[n]) + 1];",
        "scan t reverse {\n    H[t] = a[t]*pad(H[t + 1], 0.0) + x[t];\n}",
    ],
)
def test_text_that_prints_as_it_was_written(text):
    assert print_statement(read_program(text).statements[0]) == text


def test_the_header_holds_the_interface():
    program = read_program("T<K>[k] = X[k//2]; Y = sum[k](T[k]) * s + X[ids[n]]", name="f")
    assert print_program(program) == (
        "def f<K>(X<X_0>, s, ids<N>: int) -> Y {\n"
        "    T<K>[k] = X[k//2];\n"
        "    Y = sum[k](T[k])*s + sum[n](X[ids[n]]);\n"
        "}"
    )


N, i, k = ix.size("N"), ix.var("i"), ix.var("k")
X, Y, SHORT = Tensor("X", (N,)), Tensor("Y", (N,)), Tensor("S", (ix.constant(2),))
x = np.array([1.0, 2.0, 4.0])


def read_back(inputs, outputs, *statements, **arrays):
    program = Program("f", ("N",), inputs, outputs, statements)
    results = evaluate(read_program(print_program(program)), {"X": x, **arrays})
    return [result.tolist() for result in results.values()]


@pytest.mark.parametrize("name", ["N", "i", "pi", "inf"])
def test_a_scalar_named_like_a_size_an_index_or_a_constant(name):
    scalar = Tensor(name, ())
    body = X[[i]] * scalar[()] + ex.IndexValue(N + i)
    assert read_back((X, scalar), (Y,), Definition(Y, ("i",), body), **{name: 10}) == [[13, 24, 45]]


def test_an_index_named_like_a_size():
    body = X[[ix.var("N")]] * ex.IndexValue(N)
    assert read_back((X,), (Y,), Definition(Y, ("N",), body)) == [[3, 6, 12]]


def test_an_input_that_is_read_after_its_output_is_assigned():
    new = X.replace(version=1)
    first, second = Definition(new, ("i",), X[[i]] * 2), Definition(Y, ("i",), X[[i]] + new[[i]])
    assert read_back((X,), (new, Y), first, second) == [[2, 4, 8], [3, 6, 12]]


def test_sums_that_share_a_name_but_not_a_range():
    def dot(tensor):
        return ex.Reduce("sum", (Axis("k", ix.ZERO, tensor.shape[0]),), tensor[[k]] * tensor[[k]])

    total = Tensor("total", ())
    definition = Definition(total, (), dot(X) + dot(SHORT))
    assert read_back((X, SHORT), (total,), definition, S=np.ones(2)) == [23]


@pytest.mark.parametrize("value", [float("nan"), -0.0, 5e-324, 1e300, 0.1 + 0.2, -float("inf")])
def test_numbers_keep_every_bit(value):
    (got,) = read_back((X,), (Y,), Definition(Y, ("i",), X[[i]] * value))
    assert repr(got[0]) == repr(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("p // q", [np.inf, 4, 2]),
        ("max(p, q) // -abs(q)", [-np.inf, -4, -2]),
        ("q" + "*p" * 40, [0, 2.0**80, 2.0**81]),
        ("p + q", [4, 5, 6]),
    ],
)
def test_real_arithmetic_on_integers_stays_real(value, expected):
    text = f"def f(p, q) -> y {{ y = {value}; }} Y<3>[i] = f(int(X[2]), i)"
    (result,) = evaluate(read_program(print_program(read_program(text))), {"X": x}).values()
    assert result.dtype == float and result.tolist() == expected


@with_room
def test_shared_and_deep_parts_get_statements_of_their_own():
    doubled = deep = X[[i]]
    for _ in range(40):
        doubled = doubled + doubled
    for _ in range(limits.NESTING + 10):
        deep = 1 - deep
    definition = Definition(Y, ("i",), doubled + deep)
    assert len(print_program(Program("f", ("N",), (X,), (Y,), (definition,)))) < 3000
    assert read_back((X,), (Y,), definition) == [(x * 2**40 + x).tolist()]


def iterated(step, count, statement):
    return read_program(f"def f(x) -> y {{ y = x; {f'y = {step};' * count} }} {statement}")


@pytest.mark.parametrize("step", ["cos(y*y)", "select(y > 0.7, y*y, y + 0.25)"])
@pytest.mark.parametrize(
    "statement",
    [
        "Y = sum[k](f(X[k]))",
        "Y[i] = max[k in 0:3](select(k > i, f(X[k-1]), -f(X[i])))",
        "Y<3>[i] = (i > 0 && f(X[i-1]) > 0.5) + (i == 0 || f(X[i-1]) < 0.9)",
        "scan t { H[t] = X[t] + select(t == 0, 1, f(H[t-1])); }",
    ],
)
@with_room
def test_shared_parts_take_their_guards_and_indices_along(step, statement):
    program = iterated(step, 30, statement)
    text = print_program(program)
    assert len(text) < 10_000
    ours, theirs = (evaluate(form, {"X": x / 5}) for form in (program, read_program(text)))
    np.testing.assert_allclose(*ours.values(), *theirs.values(), rtol=1e-12)


@with_room
def test_what_cannot_be_shortened_is_left_out():
    program = iterated("y*y", 40, "Y[i] = X[i] + sum[j in 0:i](f(X[j]))")
    assert print_statement(program.statements[0]) == "Y[i] = ...;"
    assert "Y[i] = ...;" in print_program(program) and "..." in latex_program(program)


def test_latex():
    text = "scan t { H[t] = alpha * pad(H[t-1], 0) + sqrt(W_x[t,k]**2 * X[k//2]) * b[k] / 1e-9; }"
    assert latex_program(read_program(text)).splitlines() == [
        r"\begin{aligned}",
        r"&\text{for } t = 0, \dots, T - 1\text{:} \\",
        r"\quad H_{t} &= {\alpha} \cdot \operatorname{pad}\left(H_{t - 1}, 0\right) + \left("
        r"\sum_{k} \frac{\sqrt{{\mathit{W\_x}_{t,\,k}}^{2} \cdot "
        r"X_{\left\lfloor \frac{k}{2} \right\rfloor}} \cdot b_{k}}{1 \cdot 10^{-9}}\right)",
        r"\end{aligned}",
    ]
