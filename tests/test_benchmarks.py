"""The benchmark's own logic: it must notice wrong values, and draw the right ratios."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import autograd_compiler as ac
from benchmarks.__main__ import share_peer_times
from benchmarks.chart import draw_chart
from benchmarks.measure import Timing
from benchmarks.results import Results
from benchmarks.suites import SUITES, WORKLOADS
from benchmarks.tables import COMPARED, report
from benchmarks.values import difference, summarise

ROOT = Path(__file__).parent.parent


def runs(*seconds, disturbed=False):
    return [Timing(each, 1.0, 2_000_000, 0, disturbed) for each in seconds]


def test_the_untuned_set_has_the_proportions_of_the_tuned_one():
    tuned, untuned = (Counter(w.family for w in SUITES[s]) for s in ("operators", "untuned"))
    assert tuned.total() == 22
    assert untuned == {family: round(count * 16 / 22) for family, count in tuned.items()}
    assert len(WORKLOADS) == sum(map(len, SUITES.values()))


def test_each_peer_spells_every_workload_that_is_compared():
    from benchmarks.peers import jax_forms, torch_forms

    assert set(torch_forms.FORMS) == set(WORKLOADS)
    assert set(jax_forms.FORMS) == {w.name for suite in COMPARED for w in SUITES[suite]}


@pytest.mark.parametrize("name", WORKLOADS)
def test_shapes_fit_the_kernel_at_ten_times_the_size(name):
    from autograd_compiler.runtime.function import shape_of
    from autograd_compiler.syntax.sizes import solve_sizes

    workload = WORKLOADS[name]
    program, shapes = ac.kernel(workload.kernel).program, workload.shapes(10 * workload.size)
    sizes = solve_sizes(program, {name: shapes[name] for name in workload.inputs})
    assert {t.name: shape_of(t, sizes) for t in (*program.inputs, *program.outputs)} == shapes


def test_one_wrong_element_in_a_million_is_noticed():
    right = np.random.default_rng(0).standard_normal((1000, 1000))

    def fault(got):
        return difference([summarise(got)], [summarise(right)])

    assert fault(right.astype(np.float32)) is None
    assert "off by" in fault(right.T)
    assert "shapes" in fault(right.ravel())
    for error in (0.1, np.nan):
        wrong = right.copy()
        wrong[999, 998] += error
        assert "off by" in fault(wrong)


def test_a_speedup_is_the_fastest_rivals_median_over_ours(tmp_path):
    peers = {"eager": runs(9, 8, 1), "compile": runs(12), "jax": runs(4, 4, 5)}
    results = Results({})
    results.timings["matmul"] = peers | {"ours": runs(2, 2, 7), "in-torch": runs(2)}
    results.timings["conv2d"] = peers | {"ours": runs(8, disturbed=True)}
    results.timings["mttkrp"] = peers
    assert results.speedup("matmul", "ours") == 2
    assert results.speedup("matmul", "in-torch") == 4
    assert "1.00x (0.50x), of only 2" in report(results)
    assert "the machine was busy: conv2d (ours)\n" in report(results)
    draw_chart(results, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_only_undisturbed_peer_times_are_kept_for_later(tmp_path):
    first = Results(
        {}, {"blur": {"ours": runs(1), "jax": runs(3), "eager": runs(2, disturbed=True)}}
    )
    share_peer_times(first, ["jax", "eager"], tmp_path / "peers.json")
    later = Results({}, {"blur": {"ours": runs(0.5)}})
    share_peer_times(later, [], tmp_path / "peers.json")
    assert later.speedup("blur", "ours") == 6


def test_the_command_checks_and_times_a_workload(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    arguments = "small_matmul --peers eager --threads 1 --window 0.01 -o out"
    command = [sys.executable, "-m", "benchmarks", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert set(saved["timings"]["small_matmul"]) == {"ours", "eager"}
    assert "| tiny (1) |" in done.stdout
    assert (tmp_path / "out/chart.png").exists()
