"""The property test, on a sample. `python -m tests.generated` runs as many programs as asked."""

import pytest
from generated.native import TOOLCHAINS
from generated.programs import Sample
from generated.properties import check_seeds

PORTABILITY = [name for name in TOOLCHAINS if name != "quick"]


def assert_no_failure(report):
    assert not list(report.failures), "\n\n".join(list(report.failures.values())[:3])
    # A run that excuses much, or has nothing to compare with, would prove little.
    assert report.counts["comparisons excused by a kink"] <= report.counts["comparisons"] / 25
    assert report.counts["programs with no golden value"] <= report.counts["programs"] / 5


def test_generated_programs():
    report = check_seeds(range(50), TOOLCHAINS["quick"])
    assert_no_failure(report)
    techniques = ("packing", "remainder tile", "split reduction", "scatter", "threads")
    for wanted in (*techniques, "scan", "def", "second derivatives", "calls at size 0"):
        assert report.counts[wanted], f"no {wanted} occurred"


# What long runs have found, by the seed whose targets and schedules showed it.
ONCE_WRONG = {
    # A temporary was shrunk along the axis that data subscripts, not the one that was blocked.
    6141: Sample(
        "Y<9>[ids<31,9>[i,j]] = X<31,9>[i,j]"
        " * (X[i, min(max(int(2*U<31,9>[i,j] + 2), 0), 8)] + U[i,j]);",
        *(["Y"], "double", {}, [], {"ids": "9"}),
    ),
    # A guard moved into the factors, away from a later condition that read under it.
    5052: Sample(
        "Y<1,17,1>[n,p,k] = X<1,19,1>[n,p+r,c] * F<1,1,3>[k,c,r];"
        "Y[i,j,k] = Y[i,j,k] * select(k <= j + 3 || A<1,1>[i,k] > 0,"
        " select(F[i,k,ids<17>[j]] > 0, B<17,17,1>[17*i + j,j,k], C<4,1>[2*i + 2,k]), 0);",
        *(["Y"], "float", {}, [], {"ids": "3"}),
    ),
}


def test_programs_that_were_once_wrong():
    toolchain = TOOLCHAINS["sanitizers" if TOOLCHAINS["sanitizers"].is_installed() else "quick"]
    assert_no_failure(check_seeds(ONCE_WRONG, toolchain, write=ONCE_WRONG.get))


@pytest.mark.skipif(not TOOLCHAINS["clang"].is_installed(), reason="needs Clang")
def test_a_condition_that_always_holds_draws_no_warning():
    text = "Y<N>[i] = select(N >= 1 || N <= 0, X<N>[i], 0);"
    sample = Sample(text, ["Y"], "float", {"N": 5}, [], {})
    assert_no_failure(check_seeds([0], TOOLCHAINS["clang"], write=lambda _: sample))


@pytest.mark.parametrize("name", PORTABILITY)
def test_other_toolchains(name):
    """Free of warnings, and right: with each compiler, under sanitizers, and on other CPUs."""
    if not TOOLCHAINS[name].is_installed():
        pytest.skip(f"{name} is not installed")
    first = 1100 + 10 * PORTABILITY.index(name)
    assert_no_failure(check_seeds(range(first, first + 4), TOOLCHAINS[name], reference_too=False))
