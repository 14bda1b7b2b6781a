"""Every way that a float32 sum can be run keeps its digits, at a price in proportion to the job."""

from dataclasses import replace

import numpy as np
import pytest
from generated.native import TOOLCHAINS, Call, Unit, run_units

from autograd_compiler.errors import Error
from autograd_compiler.ir.expr import Reduce
from autograd_compiler.ir.node import walk
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.pipeline import generate, optimised_program, scheduled
from autograd_compiler.runtime.function import compile_function
from autograd_compiler.schedule.plan import Loop, nests
from autograd_compiler.syntax import read_program
from autograd_compiler.target import target_named

NATIVE = Options("float", target_named("native"), portable=False)
ROWS = 200_000
# Equal terms are the hard kind: added in turn, these are wrong by 2e-3.
GIVEN = {
    "x": np.full(ROWS, 0.1, np.float32),
    "X": np.full((ROWS, 19), 0.1, np.float32),
    "g": np.ones(19, np.float32),
    "ids": np.zeros(ROWS, np.int64),
    "s": np.array([0, ROWS]),
}


def run(text, options=NATIVE, **instead):
    program = read_program(text)
    given = GIVEN | instead
    return compile_function(program, options)(**{t.name: given[t.name] for t in program.inputs})


@pytest.mark.parametrize(
    ("text", "tuned"),
    [
        ("H<4>[ids[n]] = x[n]", True),
        ("H<4>[ids[n]] = x[n]", False),
        ("H<50000>[ids<200000>[n]] = x[n]", True),
        ("H<4,D>[ids[n],d] = X<N,D>[n,d]", True),
        ("H<4>[j] = sum[i in 0:1, k in s[i]:s[i+1]](select(ids[k] == j, x[k], 0.0))", True),
        ("Y<1,19>[i,d] = sum[k in s[i]:s[i+1]](X<N,19>[k,d])", True),
        ("Y[d] = select(g[d] > 0, sum[k](X<200000,19>[k,d]), 0.0)", True),
        ("Y[d] = max[r in 1:9](sum[k](min(X<200000,19>[k,d], r)))", True),
        ("Y[d] = exp(logsumexp[k](select(k > 0, log(X<N,19>[k,d]), -inf))) + 0.1", True),
        ("Y[i] = sum[j in 0:i+1](x[j])", True),
        ("scan t { H[t,d] = pad(H[t-1,d], 0.0) + X<T,19>[t,d]; } Y[d] = H[T-1,d]", True),
        ("scan t reverse { H[t] = x[t] + pad(H[t+1], 0.0); }", False),
    ],
)
def test_many_terms_into_one_element(text, tuned):
    total = run(text, replace(NATIVE, tuned=tuned)).max()
    np.testing.assert_allclose(total, 0.1 * ROWS, rtol=1e-5)


@pytest.mark.parametrize("typical", [4, 100])
def test_a_sum_far_longer_than_it_was_tuned_for(typical):
    options = replace(NATIVE, estimates=(("N", typical),))
    total = run("Y[d] = X<N,4>[k,d]", options, X=np.full((10 * ROWS, 4), 0.125 + 2**-14, "f"))
    np.testing.assert_allclose(total, (0.125 + 2**-14) * 10 * ROWS, rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "H<1,19>[ids[n],d] = X<N,19>[n,d]",
        "Y<1,19>[i,d] = sum[k in s[i]:s[i+1]](X<N,19>[k,d])",
        "scan t { H[t,d] = pad(H[t-1,d], 0.0) + X<T,19>[t,d]; } Y[d] = H[T-1,d]",
    ],
)
def test_an_infinite_total_stays_infinite(text):
    X = np.ones((ROWS, 19), np.float32)
    X[5, :4], X[-5, 3], X[:, 4] = (np.inf, -np.inf, np.nan, np.inf), -np.inf, 1e38
    expected = [np.inf, -np.inf, np.nan, np.nan, np.inf] + [ROWS] * 14
    np.testing.assert_array_equal(run(text, X=X).ravel(), expected)


def test_carries_start_at_zero_and_give_the_same_bits_on_any_threads():
    random = np.random.default_rng(0)
    ids, X = random.integers(0, 2, 300_000), random.random((300_000, 3), np.float32)
    program = read_program("H<2,3>[ids[n],d] = X<300000,3>[n,d]", inputs=["ids", "X"])
    eager = replace(NATIVE, target=replace(NATIVE.target, thread_cycles=0))
    unit = Unit(program, eager, [Call({}, [ids, X])])
    run_units([unit], TOOLCHAINS["quick"], threads=(1, 2, 7))
    assert {"carries", "threads"} <= unit.code.techniques
    (call,) = unit.calls
    assert (call.crash, call.status) == (None, 0)
    expected = [X[ids == n].sum(0, dtype=float) for n in range(2)]
    np.testing.assert_allclose(call.outputs[0], expected, rtol=1e-6)


def test_few_terms_for_many_places_take_no_carry():
    fixed = gradient(read_program("Y[n,d] = E<50000,64>[ids<8192>[n],d]"), ["E"])
    assert "carries" not in generate(fixed, NATIVE).techniques
    function = compile_function(read_program("H<V,64>[ids[n],d] = X<N,64>[n,d]"), NATIVE)
    few, many = (function.workspace_bytes({"V": 50_000, "N": n}) for n in (8192, 10**6))
    assert 10 * few < 50_000 * 64 * 4 <= many


@pytest.mark.parametrize("rows", ["N", "200000"])
@pytest.mark.parametrize("crowded", [False, True])
def test_only_a_crowded_scatter_pays_for_its_carry(rows, crowded):
    """Two terms of 2**-24 are lost on a total of 1, unless they are carried."""
    ids, X = np.arange(ROWS) % 49_999 + 1, np.full((ROWS, 19), 2.0**-24, np.float32)
    ids[:3], X[0] = 0, 1
    if crowded:
        ids[-5000:] = 7
    H = run(f"H<50000,19>[ids[n],d] = X<{rows},19>[n,d]", ids=ids, X=X)
    assert (H[0] == 1 + crowded * 2.0**-23).all()


def test_counting_hits_looks_only_at_the_ids_that_the_scatter_does():
    wild, text = np.full(ROWS, -1), "H<50000,D>[ids[n],d] = X<N,D>[n,d]"
    assert run(text, ids=wild, X=np.empty((ROWS, 0), np.float32)).size == 0
    with pytest.raises(Error, match="out of range"):
        run(text, ids=wild)
    skipping = "H<50000,D>[v,d] = sum[n](select(ids[n] == v, X<N,D>[n,d], 0.0))"
    assert not run(skipping, ids=wild).any()


def test_blocks_do_not_each_find_the_peak_of_a_logsumexp():
    program = read_program("Y[d] = logsumexp[k](X<800000,16>[k,d])")
    steps = scheduled(optimised_program(program, NATIVE), NATIVE).steps
    looped = nests(step for step in steps if isinstance(step, Loop) and "k'" in str(step.axes))
    totals = (node for nest in looped for node in walk(*nest.expressions))
    assert not [n for n in totals if isinstance(n, Reduce) and n.axes[0].stop.value == 800_000]
