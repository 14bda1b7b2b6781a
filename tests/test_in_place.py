"""A tensor that a case reads and then assigns is one array in C. It is copied only if need be."""

import json

import pytest

from autograd_compiler.cases import build_case, case_options, read_case
from autograd_compiler.harness.check import check_case
from autograd_compiler.options import Options
from autograd_compiler.pipeline import optimised_program, scheduled
from autograd_compiler.schedule.printer import print_schedule
from autograd_compiler.target import target_named

VARIANTS = {
    "plain": Options(tuned=False),
    "tuned": Options(target=target_named("native"), portable=False),
    "random": Options(target=target_named("native"), portable=False, seed=1),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("kernel", "copied"),
    [
        ("A<N>[i] = A[i] * A[i] - X[i]; Y[i] = A[i] + 1;", False),
        ("A<37,53>[i,j] = A[i,j] + X[j,i]; Y = sum[i,j](X[i,j]);", False),
        ("A = A * A + X; Y = A * A;", False),
        ("A<64>[i] = A[i] - X[i]; scan A2 { Y<64>[A2] = pad(Y[A2-1], 0.0) + X[A2]; }", False),
        ("A<37,37>[i,j] = A[j,i]; Y = X;", True),
        ("A<N>[i] = A[i] + pad(A[i-1], 0.0); Y = X;", True),
        ("Y<N>[i] = A[N-1-i] * X[i]; A<N>[i] = 2 * A[i];", True),
        ("A<37,53>[i,j] = A[i,j] + sum[k](A[i,k] * X<53,53>[k,j]); Y = A[0,0];", True),
    ],
)
def test_in_place(tmp_path, kernel, copied, variant):
    fields = {"name": "f", "ins": ["X"], "outs": ["A", "Y"], "data_type": "float", "kernel": kernel}
    (tmp_path / "f.json").write_text(json.dumps(fields))
    case, options = read_case(tmp_path / "f.json"), VARIANTS[variant]
    verdict = check_case(case, build_case(case, options, tmp_path).files[0])
    assert verdict.passed, verdict.detail
    if variant != "random":
        options = case_options(case, options)
        schedule = print_schedule(scheduled(optimised_program(case.program, options), options))
        assert ("A<" in schedule.partition("\n")[0]) == copied
