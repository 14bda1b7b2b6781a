"""`check` passes right kernels on anyone's case, and fails every kind of wrong one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler.cases import build_case, read_case
from autograd_compiler.harness.bench import bench_case
from autograd_compiler.harness.check import check_case, summary
from autograd_compiler.harness.inputs import Source
from autograd_compiler.harness.sizes import choose_sizes
from autograd_compiler.options import Options
from autograd_compiler.syntax import read_program

OPERATORS = sorted((Path(__file__).parents[1] / "cases" / "operators").glob("*.json"))


@pytest.fixture
def case_of(tmp_path):
    def write(kernel, ins, grad_to="", data_type="float", **more):
        fields = {"name": "f", "ins": ins.split(), "outs": ["Y"], "data_type": data_type}
        fields |= {"grad_to": grad_to.split()} if grad_to else {}
        (tmp_path / "f.json").write_text(json.dumps({**fields, "kernel": kernel, **more}))
        return read_case(tmp_path / "f.json")

    return write


def checked(case, folder, **options):
    return check_case(case, build_case(case, Options(**options), folder).files[0])


def checked_with_c(case, parameters, body):
    source = case.path.with_suffix(".c")
    source.write_text(f"#include <math.h>\nint f({parameters}) {{ {body} return 0; }}")
    return check_case(case, source)


@pytest.mark.parametrize("path", OPERATORS, ids=lambda path: path.stem)
def test_operators_pass(path, tmp_path):
    verdict = checked(read_case(path), tmp_path)
    assert verdict.passed, verdict.detail


def test_threads_that_are_still_spinning_do_not_crash_a_check(case_of, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    case = case_of("Y[i,j] = A<99,99>[i,k] * A[k,j]", "A")
    assert "threads" in build_case(case, Options(), tmp_path).code.techniques
    assert all(checked(case, tmp_path).passed for _ in range(3))


MATVEC = """
for (int k = 0; k < 5; k++) {
    dX[k] = 0;
    for (int i = 0; i < 2000; i++) dX[k] += dY[i] * A[5*i + k];
}"""


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("", "", None),
        ("i < 2000", "i < 1999", r"dX\[\d\]: got .*, expected .* \(\d of 5 wrong\)"),
        ("5*i + k", "i + 2000*k", "5 of 5 wrong"),
        ("k < 5", "k < 4", r"dX\[4\]: got nan"),
        ("dX[k] = 0;", "", "got nan"),
        ("dY[i] *", "1.001f * dY[i] *", "expected"),
        ("dX[k] = 0;", "dX[k] = dX[k + 1] = 0;", "wrote outside dX"),
        ("dX[k] = 0;", "dX[k] = dY[0] = 0;", "changed its input dY"),
        ("dX[k] = 0;", "*(volatile int *)0 = 0;", "crashed: Segmentation fault"),
        ("dX[k] = 0;", "return 2;", "returned BAD_INDEX"),
    ],
)
def test_a_wrong_kernel_fails_with_the_reason(case_of, right, wrong, said):
    case = case_of("Y<2000>[i] = A<2000,5>[i,k] * X<5>[k];", "A X", "X")
    verdict = checked_with_c(case, "float *A, float *dY, float *dX", MATVEC.replace(right, wrong))
    assert verdict.passed == (said is None), verdict.detail
    assert re.search(said or "relative error", verdict.detail)


def test_float_arithmetic_fails_a_double_case_and_one_off_fails_an_int_case(case_of):
    case = case_of("Y = X * X;", "X", data_type="double")
    assert checked_with_c(case, "double *X, double *Y", "*Y = *X * *X;").passed
    assert not checked_with_c(case, "double *X, double *Y", "*Y = (float)(*X * *X);").passed
    case = case_of("Y = X * 1000000;", "X", data_type="int")
    assert not checked_with_c(case, "int *X, int *Y", "*Y = *X * 1000000 + 1;").passed


def test_a_wrong_kernel_is_not_excused_by_kinks(case_of):
    case = case_of("Y<64>[i] = relu(X<64>[i] * 3 - X[i] * 3) + X[i];", "X", "X")
    body = "(void)X; for (int i = 0; i < 64; i++) dX[i] = dY[i] * 1.01f;"
    assert not checked_with_c(case, "float *X, float *dY, float *dX", body).passed


def test_a_draw_that_lands_on_a_kink_is_drawn_again(case_of, monkeypatch):
    case = case_of("Y = relu(X * 3 - 1);", "X", "X")
    draws = iter([1 / 3, 1.0, 0.75, 1.0])  # X and dY, twice
    monkeypatch.setattr(
        "autograd_compiler.harness.inputs.Source.draw",
        lambda self, tensor: np.array(next(draws), np.float32),
    )
    # In float, 3 * (1/3) - 1 is 0. In the reference's double it is just above.
    body = "volatile float t = *X * 3; *dX = t - 1 > 0 ? 3 * *dY : 0;"
    assert checked_with_c(case, "float *X, float *dY, float *dX", body).passed
    assert next(draws, None) is None


@pytest.mark.parametrize("grad_to", ["", "X"])
def test_a_golden_value_that_is_not_finite_fails_until_ranges_mend_it(case_of, tmp_path, grad_to):
    verdict = checked(case_of("Y<9>[i] = log(X[i]);", "X", grad_to), tmp_path, tuned=False)
    assert not verdict.passed and "nan" in verdict.detail and '"ranges"' in verdict.detail
    case = case_of("Y<9>[i] = log(X[i]);", "X", grad_to, ranges={"X": [0.1, 10]})
    assert checked(case, tmp_path, tuned=False).passed


def test_inputs_are_rescaled_until_the_results_prove_something(case_of, tmp_path):
    exploding = "scan t { Y<150,32>[t,o] = tanh(sum[i](pad(Y[t-1,i], 0.0) * W<32,32>[o,i]) + 1); }"
    assert checked(case_of(exploding, "W", "W"), tmp_path, tuned=False).passed
    underflowing = case_of("Y = prod[k](X<900>[k]);", "X")
    assert checked(underflowing, tmp_path, tuned=False).passed
    assert not checked_with_c(underflowing, "float *X, float *Y", "*Y = 0 * *X;").passed


def test_a_tolerance_that_would_pass_anything_fails(case_of, tmp_path):
    chaos = "scan t { Y<200>[t] = r * pad(Y[t-1], 0.3) * (1 - pad(Y[t-1], 0.3)); }"
    verdict = checked(case_of(chaos, "r", ranges={"r": [3.9, 4]}), tmp_path, tuned=False)
    assert not verdict.passed and "rounding alone" in verdict.detail


@pytest.mark.parametrize(
    "kernel",
    [
        "Y[n,r] = X<40>[2*u<99>[n] + r + 3] * sum[k in 0:1](r + 1) + 0 * X[r + 35];",
        "Y<99>[n] = X<9>[u[n] - 1] + X[u[n] + 1];",
        "Y<99>[n] = X<9>[int(u[n]) + 1] * u[n];",
        "Y<99>[n] = X<9>[int(u[n] * 8)];",
        "Y<99>[n] = X<9>[u[n] * u[n]];",
        "Y<99>[n] = X<9>[8 // u[n]];",
        "Y<5>[u[n]] = X[n];",
    ],
)
def test_inputs_that_subscripts_read_are_drawn_in_range(case_of, tmp_path, kernel):
    verdict = checked(case_of(kernel, "X u", "X"), tmp_path, tuned=False)
    assert verdict.passed, verdict.detail


def test_drawn_indices_reach_both_ends(case_of):
    case = case_of("Y<500>[n] = X<9>[u[n] - 2];", "X u")
    drawn = Source(case.forward, {}, "float", {}).draw(case.forward.inputs[1])
    assert (drawn.min(), drawn.max()) == (2, 10)


def test_int_data_with_a_divisor_and_cpp_pass(case_of, tmp_path):
    case = case_of("Y<50>[i] = Y[i] + X[i] / W[i];", "X W", data_type="int")
    assert checked(case, tmp_path).passed
    assert checked(case, tmp_path, lang="c++").passed


def test_open_sizes_are_distinct_primes_where_they_can_be():
    def chosen(text):
        return choose_sizes(read_program(text), 2_000_000)

    sizes = chosen("Y[n,k,p] = X<N,C,W>[n,c,p+r] * F<K,C,R>[k,c,r]")
    assert len(set(sizes.values())) == 5 and sizes["W"] > sizes["R"]
    assert all(size % d for size in sizes.values() for d in range(2, size))
    assert chosen("Y[i] = X<N>[i+5000] * W<M>[j] + X[i]")["N"] > 5001
    sizes = chosen("Y<N>[i] = X<N>[i] + sum[j](A<2*M>[j] * B<K>[j])")
    assert sizes["K"] == 2 * sizes["M"]
    sizes = chosen("Y[k] = X<G*C>[k // (K//G) * C + c] * W<K,C>[k,c]")
    assert sizes["K"] % sizes["G"] == 0 and sizes["K"] > sizes["G"] > 1


@pytest.mark.parametrize(
    ("kernel", "said"),
    [("Y<100000,100000>[i,j] = X[i];", "GiB"), ("Y = X<99999>[i] * X[j] * X[k];", "operations")],
)
def test_a_case_past_a_limit_is_refused(case_of, kernel, said):
    with pytest.raises(ac.Error, match=said):
        check_case(case_of(kernel, "X"), Path("never-read.c"))


def test_score():
    assert summary(10, 10) == "10/10 cases passed, score 15/15"
    assert summary(7, 10) == "7/10 cases passed, score 12.75/15"
    assert summary(0, 10) == "0/10 cases passed, score 0/15"
    assert summary(3, 4) == "3/4 cases passed"


def test_bench_relates_time_to_work(case_of):
    timing = bench_case(case_of("Y<20,30>[i,j] = A<20,40>[i,k] * B[k,j];", "A B"), Options())
    assert timing.gflops * timing.seconds * 1e9 == pytest.approx(2 * 20 * 30 * 40)
    assert timing.gbytes_per_second * timing.seconds * 1e9 == pytest.approx(4 * (600 + 800 + 1200))
