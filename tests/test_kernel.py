"""The Python interface, on NumPy arrays."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_compiler as ac

MATMUL = "C[i,j] = A[i,k] * B[k,j]"
rng = np.random.default_rng(0)
a, b, dc = rng.normal(size=(3, 5)), rng.normal(size=(5, 7)), rng.normal(size=(3, 7))


@pytest.fixture(scope="module")
def k():
    return ac.kernel(MATMUL)


def test_inputs_go_by_position_or_by_name(k):
    assert (k.inputs, k.outputs) == (("A", "B"), ("C",))
    for _ in range(2):  # the second round stays in C
        for result in (k(a, b), k(B=b, A=a), k(a, B=b)):
            assert_allclose(result, a @ b)


def test_gradients(k):
    g = k.grad("A", "B")
    assert (g.inputs, g.outputs) == (("A", "B", "dC"), ("dA", "dB"))
    assert k.grad() is g
    assert "dA[i,k] = " in str(g) and g._repr_latex_().startswith("$$")
    expected = (a @ b, dc @ b.T, a.T @ dc)
    for got, wanted in zip(k.value_and_grad("A", "B")(a, b, dC=dc), expected, strict=True):
        assert_allclose(got, wanted)
    assert_allclose(ac.kernel(str(g))(a, b, dc)[1], a.T @ dc)


def test_forward_mode(k):
    assert_allclose(k.jvp("A")(A=a, B=b, tA=a * a), (a * a) @ b)


def test_backward_kernel_takes_what_the_forward_one_saved():
    forward, backward = ac.kernel("Y[i,j] = tanh(sum[k](A[i,k] * B[k,j])) * 2").vjp("A")
    results = forward(a, b)
    results = results if len(forward.outputs) > 1 else [results]
    known = {"A": a, "B": b, "dY": dc} | dict(zip(forward.outputs, results, strict=True))
    gradient = backward(*(known[name] for name in backward.inputs))
    assert_allclose(gradient, (2 * dc / np.cosh(a @ b) ** 2) @ b.T)


def test_second_derivatives_and_jacobians():
    x, v = a[0], a[1]
    cubes = ac.kernel("loss = sum[i](X[i] ** 3)")
    assert_allclose(cubes.hvp("X")(X=x, tX=v), 6 * x * v)
    assert_allclose(cubes.grad("X").grad("X")(X=x, ddX=v), 6 * x * v)
    assert_allclose(ac.kernel("Y[i] = A[i,k] * X[k]").jacobian("X")(a, x), a)


def test_scalars_and_the_default_gradient():
    both = ac.kernel("z = (x*y + x - 1)**2 + y").value_and_grad("x", "y")
    for _ in range(2):
        results = both(2, 1.0)
        assert [(r.shape, r.dtype, r.item()) for r in results] == [
            ((), np.float64, value) for value in (10, 12, 13)
        ]
        assert both(2, 1.0, dz=0.5)[2] == 6.5


def test_a_size_that_no_input_fixes_is_a_keyword():
    ramp = ac.kernel("Y<N>[i] = s * i")
    for n in (3, 4, 3, 0):
        assert_array_equal(ramp(2.0, N=n), 2.0 * np.arange(n))
    assert_array_equal(ramp.bind(N=2)(5), [0, 5])
    for sizes in ({}, {"N": -1}, {"N": 2.5}, {"N": True}):
        with pytest.raises(ac.ArgumentError, match="N"):
            ramp(2.0, **sizes)


def test_inputs_may_have_the_names_of_python_parameters():
    odd = ac.kernel("Y[i] = self[i] - out[i]", tuned=False)
    for _ in range(2):
        assert_allclose(odd(self=a[0], out=a[1]), a[0] - a[1])


def test_chosen_outputs():
    s, y = ac.kernel("s = sum[i](X[i]); Y[i] = X[i] / s", outputs=["s", "Y"], tuned=False)([1, 3])
    assert (s, y.tolist()) == (4, [0.25, 0.75])


def test_a_hundred_batch_sizes_compile_twice_and_other_sizes_stay_fixed():
    layer = ac.kernel("Y<N,O>[n,o] = X<N,I>[n,i] * W[i,o]")
    for n in range(1, 101):
        x = rng.normal(size=(n, 5))
        assert_allclose(layer(x, b), x @ b)
    assert [narrow.program.sizes for _, narrow in layer._variants._narrowed] == [(), ("N",)]


def test_two_changing_sizes_compile_three_times():
    total = ac.kernel("Y[n,d] = X<N,T,D>[n,t,d]", tuned=False)
    for n, t in rng.integers(1, 50, (100, 2)):
        x = rng.normal(size=(n, t, 2))
        assert_allclose(total(x), x.sum(1))
    assert [narrow.program.sizes for _, narrow in total._variants._narrowed] == [(), (), ("N", "T")]


def test_run_time_sizes_are_checked_as_fixed_ones_are():
    crop = ac.kernel("Y<4>[i] = X<N>[i + 1]", tuned=False)
    for n in (5, 6, 7):
        assert_array_equal(crop(np.arange(n, dtype=float)), [1, 2, 3, 4])
    with pytest.raises(ac.Error, match="X"):
        crop(np.zeros(4))


def test_load_gives_the_kernel_that_a_case_builds(tmp_path):
    case = {"name": "halve", "ins": ["A"], "outs": ["B"], "kernel": "B<3>[i] = A<3>[i] / 2;"}
    path = tmp_path / "case.json"
    path.write_text(json.dumps(case | {"data_type": "int"}))
    assert ac.load(path)([7, -7, 4]).tolist() == [3, -3, 2]
    path.write_text(json.dumps(case | {"data_type": "float", "grad_to": ["A"]}))
    assert ac.load(str(path))(dB=[1, 2, 3]).tolist() == [0.5, 1, 1.5]


def test_kernels_pickle_and_copy():
    gradient = ac.kernel("loss = sum[i](X[i] * X[i])", tuned=False).grad("X")
    for twin in (pickle.loads(pickle.dumps(gradient)), copy.deepcopy(gradient)):
        assert str(twin) == str(gradient)
        assert_allclose(twin(a[0]), 2 * a[0])


def test_a_deep_program_pickles():
    deep = ac.kernel("y = " + "sin(" * 180 + "x" + ")" * 180)
    assert pickle.loads(pickle.dumps(deep)).program == deep.program


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda k: k(a), "`B` is missing"),
        (lambda k: k(a, b, b), "3 arguments"),
        (lambda k: k(a, b, A=a), "`A` is given twice"),
        (lambda k: k(a, b=b), "did you mean `B`"),
        (lambda k: k(a, b, extra=1), "no input or size `extra`"),
        (lambda k: k(a, a), r"(?s)5.*3|3.*5"),
        (lambda k: k(a[0], b), "`A`"),
        (lambda k: k.grad("C"), "no input `C`"),
        (lambda k: k.bind(Q=1), "no size `Q`"),
        (lambda k: ac.kernel(MATMUL, target="avx3"), "no target `avx3`"),
        (lambda k: ac.kernel(b"y = x"), "must be a str"),
        (lambda k: ac.Kernel("y = x"), r"ac\.kernel\(text\)"),
    ],
)
def test_misuse_is_named(k, misuse, said):
    k(a, b)
    with pytest.raises(ac.ArgumentError, match=said):
        misuse(k)


def test_faults_in_the_data_are_named():
    lookup = ac.kernel("Y[n] = E[ids[n]]", tuned=False)
    table, ones = np.arange(4.0), np.ones(2, int)
    assert_array_equal(lookup(table, np.array([3, 1])), [3, 1])
    with pytest.raises(ac.ArgumentError, match=r"0:4, but ids\[1\] is -1"):
        lookup(table, np.array([3, -1]))
    divide = ac.kernel("Y[n] = E[(ids[n] // by[n]) % 4]", tuned=False)
    with pytest.raises(ac.ArgumentError, match="divided by zero"):
        divide(table, ones, 0 * ones)


def test_names_come_one_by_one_or_in_a_list(k):
    assert k.grad(["B", "A"]) is k.grad("B", "A")
    for misuse in (lambda: k.grad(0), lambda: ac.kernel(MATMUL, 3), lambda: ac.load(None)):
        with pytest.raises(ac.ArgumentError, match="must be a str"):
            misuse()


def test_a_size_that_no_shape_names_is_explained():
    with pytest.raises(ac.ArgumentError, match=r"(?s)`N` is missing.*makes it a size"):
        ac.kernel("mean = X[i] / N")(a[0])


def test_the_softplus_that_an_error_suggests_has_the_right_slope_at_zero():
    with pytest.raises(ac.ProgramError) as raised:
        ac.kernel("y = softplus(x)")
    assert ac.kernel("y = " + raised.value.hint.split("`")[1]).grad()(0.0) == 0.5


def test_a_derivative_prints_no_statement_that_nothing_reads():
    _, backward = ac.kernel("A[i] = tanh(sum[j](W<4,4>[i,j] * A[j]))").vjp()
    assert " A[i] =" not in str(backward)


def test_a_def_of_scalars_is_used_as_a_function():
    defs = "def square(unused, x) -> y { y = x*x; }"
    defs += "def f(x, s) -> y { l = log(x); y = s*square(0, l) + l; }"
    both = ac.kernel(defs + "z = sum[i](select(X[i] > 0, f(X[i], i), 0))").value_and_grad()
    z, dx = both([0, -1, np.e, np.e**2])
    assert_allclose(z, (2 + 1) + (3 * 4 + 2))
    assert_allclose(dx, [0, 0, (4 + 1) / np.e, (12 + 1) / np.e**2])


def test_a_scalar_in_a_subscript():
    assert ac.kernel("shift = 1; Y<2>[i] = X[i+shift<>]")([4, 5, 6]).tolist() == [5, 6]
    assert ac.kernel("k = 2; Y[i] = A[i,k] * k<>")([[1, 2]]).tolist() == [6]


def test_an_axis_that_is_no_multiple_of_a_size():
    with pytest.raises(ac.ArgumentError, match=r"of the form M\*N, given `M=4`"):
        ac.kernel("Y<M,N>[i,j] = X<M*N>[i*N+j]")(np.ones(6), M=4)


def test_integers_are_scattered_exactly_or_not_at_all():
    totals = ac.kernel("def f(at<N>: int, v<N>: int, X<1>) -> H<2>: int { H[at[n]] = v[n]; }")
    at, single = np.array([0, 0, 1]), np.zeros(1, np.float32)
    assert totals(at, np.array([2**24 - 1, -2, -5]), single).tolist() == [2**24 - 3, -5]
    with pytest.raises(ac.ArgumentError, match="must add up to under 16,777,216"):
        totals(at, np.array([2**24 + 1, -(2**24), 0]), single)


def test_a_derivative_whose_table_divides_by_a_size_of_zero_says_so():
    term = "X<N>[i] * tanh(exp(X[j]) * sum[r](F<R>[r] * X[j]))"
    text = f"Y<N>[i] = select(R >= 1, sum[j in 0:N//R]({term}), 0)"
    x, empty = np.ones(3), np.ones(0)
    with pytest.raises(ac.ArgumentError, match="divides by zero, given `R`"):
        ac.kernel(text, tuned=False).grad("X")(x, empty, x)
    mended = ac.kernel(text.replace("N//R", "N//max(R, 1)"), tuned=False)
    assert mended.grad("X")(x, empty, x).tolist() == [0, 0, 0]
