"""Promises about numbers: the same bits, accurate long sums, errors instead of signals, and NaN."""

import mmap
import os
from dataclasses import replace

import numpy as np
import pytest
from generated.native import TOOLCHAINS, Call, Unit, run_units

import autograd_compiler as ac
from autograd_compiler.harness.golden import Golden
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.status import Status
from autograd_compiler.syntax import read_program
from autograd_compiler.target import target_named

NATIVE = Options("float", target_named("native"), portable=False)
EAGER = replace(NATIVE, target=replace(NATIVE.target, thread_cycles=0))
random = np.random.default_rng(0)


def with_gradients(text):
    """The forward program, the one for its value and gradients, and inputs for that."""
    forward = read_program(text)
    program = gradient(forward, [t.name for t in forward.inputs if not t.integer], with_value=True)
    shapes = {tensor: [measure(extent, {}) for extent in tensor.shape] for tensor in program.inputs}
    arrays = [
        random.integers(0, 7, shape)
        if t.integer
        else np.array(random.uniform(0.5, 1.5, shape), "f")
        for t, shape in shapes.items()
    ]
    return forward, program, arrays


def test_the_same_bits_for_any_number_of_threads():
    cases = [
        with_gradients(text)
        for text in (
            "y = X<200003>[i] * W<200003>[i]",
            "Y[n,d] = E<7,40>[ids<9000>[n], d] * g<40>[d]",
            "Y<7>[ids[n]] = X<90001>[n]",
            "C[i,j] = A<9,5000>[i,k] * B<5000,17>[k,j]",
            "Y[i] = logsumexp[j](X<3,40000>[i,j]) + max[j](X[i,j])",
            "scan t { H[b,t,d] = a<40>[d] * 0.5 * pad(H[b,t-1,d], 0.0) + X<30,50,40>[b,t,d]; }",
        )
    ]
    units = [Unit(program, EAGER, [Call({}, arrays)]) for _, program, arrays in cases]
    run_units(units, TOOLCHAINS["quick"], threads=(1, 2, 3, 7, 16))
    assert {"threads", "scatter", "split reduction"} <= {
        t for u in units for t in u.code.techniques
    }
    for (forward, _, arrays), unit in zip(cases, units, strict=True):
        (call,) = unit.calls
        assert (call.crash, call.status) == (None, Status.OK)
        inputs = {t.name: array for t, array in zip(forward.inputs, arrays, strict=False)}
        wrt = [tensor.name for tensor in forward.inputs if not tensor.integer]
        golden = Golden(
            forward, {}, inputs, "float", {forward.outputs[0].name: arrays[-1]}, wrt, True
        )
        assert golden.miss(call.outputs) is None


@pytest.fixture(scope="module")
def tenths():
    """Equal terms are the hard kind: their rounding errors all lean one way."""
    return np.full(50_000_000, 0.1, np.float32)


@pytest.mark.parametrize(
    ("text", "shape", "tuned"),
    [
        ("y = X[i]", (-1,), True),
        ("y = X[i]", (-1,), False),
        ("y = X[i,j,k]", (500, 1000, -1), True),
        ("y[j] = X[i,j]", (-1, 2), True),
        ("y[j] = X[i,j]", (-1, 64), True),
        ("y[j,k] = X[i,j] * X[i,k] * 10", (-1, 4), True),
    ],
)
def test_a_float32_sum_of_50_million_terms(tenths, text, shape, tuned):
    X = tenths.reshape(shape)
    total = ac.kernel(text, tuned=tuned)(X)
    np.testing.assert_allclose(total, 0.1 * (len(X) if total.ndim else X.size), rtol=1e-5)


def test_a_tensor_of_more_than_2_to_the_31_elements(monkeypatch):
    # Without this flag, the C compiler may widen a 32-bit offset that overflows, and so hide it.
    monkeypatch.setenv("CC", os.environ.get("CC", "cc") + " -fwrapv")
    # Pages that are never touched take no memory.
    rows, columns = 65_537, 32_771
    try:
        memory = mmap.mmap(
            -1, 4 * rows * columns, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)
        )
    except OSError:
        pytest.skip("this system will not map 8 GiB")
    X = np.frombuffer(memory, np.float32).reshape(rows, columns)
    X[-1, -40:] = X[-40:, -1] = np.arange(40)
    for tuned in (False, True):
        text = "Y<40>[i] = X<M,N>[M-1, N-40+i] + X[M-40+i, N-1] + X[ids[i], N-1]"
        got = ac.kernel(text, tuned=tuned)(X, np.full(40, rows - 2))
        np.testing.assert_array_equal(got, 2 * np.arange(40) + 38)
    # Loops that stride past 2**31 elements, and one that counts that far.
    assert ac.kernel("y = sum[i, j in N-40:N](X<M,N>[i,j])")(X) == 2 * sum(range(40)) - 39
    assert ac.kernel("y = X[i]")(X.reshape(-1)) == 2 * sum(range(40)) - 39


def test_bad_data_is_an_error_code_and_not_a_signal():
    x, some = np.ones(100, np.float32), np.arange(100) % 5 + 1

    def spoilt(array, value):
        return np.where(np.arange(100) == 77, value, array).astype(array.dtype)

    whole = some.astype(np.int32)
    rows = [
        ("Y<100>[n] = X<100>[ids[n]]", [x, some], [-1, 100, 2**32, -(2**63)], Status.BAD_INDEX),
        ("Y<100>[ids[n]] = X<100>[n]", [x, some], [-1, 100, 2**63 - 1], Status.BAD_INDEX),
        ("Y<100>[n] = X<100>[int(u[n])]", [x, x], [-0.5, 1e30, np.inf, np.nan], Status.BAD_INDEX),
        ("Y<100>[n] = X<100>[n // ids[n]]", [x, some], [0], Status.DIVISION_BY_ZERO),
        ("Y<100>[n] = X<100>[n % ids[n]]", [x, some], [0], Status.DIVISION_BY_ZERO),
        ("Y<100>[n] = A[n] / B[n]", [whole, whole], [0], Status.DIVISION_BY_ZERO),
        ("Y<100>[n] = A[n] % B[n]", [whole, whole], [0], Status.DIVISION_BY_ZERO),
        ("Y<100>[n] = A[n] // B[n]", [np.full_like(whole, -(2**31)), whole], [-1], Status.OK),
    ]
    expected = {}
    for text, (data, steering), bad_values, status in rows:
        dtype = "int" if data.dtype.kind == "i" else "float"
        order = ["A", "B"] if dtype == "int" else ["X"]
        program = read_program(text, inputs=order, integer_data=dtype == "int")
        variants = [steering, *(spoilt(steering, value) for value in bad_values)]
        for tuned in (False, True):
            calls = [Call({}, [data, variant]) for variant in variants]
            unit = Unit(program, replace(EAGER, dtype=dtype, tuned=tuned), calls)
            expected[text, tuned] = unit, [Status.OK] + [status] * len(bad_values)
    run_units([unit for unit, _ in expected.values()], TOOLCHAINS["quick"])
    for label, (unit, statuses) in expected.items():
        assert [call.crash or call.status for call in unit.calls] == statuses, label


def test_the_floating_point_mode_is_left_alone():
    least = np.full(300_000, 1e-45, np.float32)
    assert (ac.kernel("Y[i] = X[i] + X[i] * exp(X[i])")(least) == least + least).all()
    assert (least + least > 0).all()  # subnormals are still not flushed
    assert np.float32(1) + np.float32(2**-25) == 1 == np.float32(1) - np.float32(2**-26)


SPREADING = [
    "Y<2,9,6,18>[n,k,p,q] = pad(X<2,3,6,18>[n,c,p+r-1,q+s-1], 0.0) * F<9,3,3,3>[k,c,r,s]",
    "Y<17,10>[k,p] = pad(X<4,20>[c,2*p+r-1], 0.0) * F<17,4,3>[k,c,r]",
    "Y<5,35>[c,p] = pad(X<5,35>[c,p+2*r-2], 0.0) * F<5,3>[c,r]",
    "Y[k,p] = X<4,41>[c,3*p+r] * F<18,4,2>[k,c,r]",
    "C[i,j] = A<13,19>[i,k] * B<19,35>[k,j]",
    "Y<19,18>[i,d] = sum[j in 0:i+1](A<19,19>[i,j] * V<19,18>[j,d])",
    "Y[i] = max[j](X<5,37>[i,j] * w<37>[j])",
    "Y[n,d] = E<7,19>[ids<11>[n], d] * g<19>[d]",
]


@pytest.mark.parametrize("text", SPREADING)
def test_nan_and_infinity_reach_what_plain_loops_give(text):
    """Padding and spare vector lanes hold zeros, and zero times infinity must never leak out."""
    _, program, arrays = with_gradients(text)
    variants = []
    for n, array in enumerate(arrays):
        for place in (0, array.size // 2, array.size - 1) if array.dtype.kind == "f" else ():
            for value in (np.nan, np.inf):
                variants.append([*arrays[:n], array.copy(), *arrays[n + 1 :]])
                variants[-1][n].flat[place] = value
    plain, tuned = units = [
        Unit(program, replace(NATIVE, tuned=tuned), [Call({}, inputs) for inputs in variants])
        for tuned in (False, True)
    ]
    run_units(units, TOOLCHAINS["quick"])
    for a, b in zip(plain.calls, tuned.calls, strict=True):
        assert (a.crash, b.crash, a.status, b.status) == (None, None, 0, 0)
        for expected, got in zip(a.outputs, b.outputs, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_quotient_that_cancels_leaves_exactly_zero(dtype):
    x = np.full(16, 10, dtype)
    assert not ac.kernel("Y[i] = sqrt(1 - X[i]/10)")(x).any()
    hinges = ac.kernel("Y[i] = relu(1 - X[i]/10) + 2*relu(X[i]/10 - 1)")
    assert not hinges.grad()(x, np.ones_like(x)).any()
