"""The property test, on a sample. `python -m tests.generated` runs as many programs as asked."""

import pytest
from generated.native import TOOLCHAINS
from generated.properties import check_seeds

PORTABILITY = [name for name in TOOLCHAINS if name != "quick"]


def assert_no_failure(report):
    assert not report.failures, "\n\n".join(report.failures.values())
    # A run that excuses much, or has nothing to compare with, would prove little.
    assert report.counts["comparisons excused by a kink"] <= report.counts["comparisons"] / 25
    assert report.counts["programs with no golden value"] <= report.counts["programs"] / 5


def test_generated_programs():
    report = check_seeds(range(50), TOOLCHAINS["quick"])
    assert_no_failure(report)
    techniques = ("packing", "remainder tile", "split reduction", "scatter", "threads")
    for wanted in (*techniques, "scan", "def", "second derivatives", "calls at size 0"):
        assert report.counts[wanted], f"no {wanted} occurred"


@pytest.mark.parametrize("name", PORTABILITY)
def test_other_toolchains(name):
    """Free of warnings, and right: with each compiler, under sanitizers, and on other CPUs."""
    if not TOOLCHAINS[name].is_installed():
        pytest.skip(f"{name} is not installed")
    first = 1100 + 10 * PORTABILITY.index(name)
    assert_no_failure(check_seeds(range(first, first + 4), TOOLCHAINS[name], reference_too=False))
