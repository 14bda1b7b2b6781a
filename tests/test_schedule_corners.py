"""Corners of the back end that random small programs do not reach, each against NumPy."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler.emit.interface import Interface
from autograd_compiler.emit.source import source_file
from autograd_compiler.errors import Error
from autograd_compiler.ir.expr import TRUE
from autograd_compiler.lower.loops import Declare, For
from autograd_compiler.lower.steps import lower, lower_requirements
from autograd_compiler.options import Options
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.pipeline import generate, optimised_program, scheduled
from autograd_compiler.runtime.function import Function, compile_function
from autograd_compiler.schedule.plan import Branch, nests
from autograd_compiler.syntax import read_program
from autograd_compiler.target import target_named

NATIVE = Options("double", target_named("native"), portable=False)
AVX2 = Options("double", target_named("avx2"))


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def as_written(text, options=NATIVE, outputs=None):
    """The tuned function of a program that the optimiser has not had the chance to reshape."""
    program = read_program(text, outputs=outputs)
    versions = {options.target: lower(scheduled(program, options), options.dtype)}
    interface = Interface(program, options.dtype, None)
    source = source_file(interface, lower_requirements(program), versions, "c")
    return Function(program, options.dtype, source, lambda: source)


def test_a_scan_copies_its_state_again_once_it_has_written_a_step():
    text = """scan t {
        A[t,j,k] = select(k < t, sum[i](H[k,i] * W<16,16>[j,i]), 0.0);
        H<16,16>[t,i] = tanh(sum[j](A[t,j,i] * A[t,i,j]) / 99 + X<16,16>[t,i]);
        B[t,j,k] = select(k <= t, sum[i](H[k,i] * V<16,16>[j,i]), 0.0);
    }"""
    w, x, v = normal(*[(16, 16)] * 3)
    h, expected = np.zeros((16, 16)), []
    for t in range(16):
        a = w @ h.T
        h[t] = np.tanh((a * a.T).sum(0) / 99 + x[t])
        expected.append(v @ h.T)
    function = compile_function(read_program(text, outputs=["B"]), AVX2)
    np.testing.assert_allclose(function(W=w, X=x, V=v), expected, atol=1e-9)


@pytest.mark.parametrize("start", ["0", "s<1>[0]"])
def test_a_large_product_over_a_range_that_comes_from_data(start):
    text = f"Y[i,k] = sum[j in {start}:e<1>[0]](X<500,900>[i,j] * W<300,900>[k,j])"
    function = compile_function(read_program(text), Options("float", target_named("avx2")))
    x, w = normal((500, 900), (300, 900))
    first = 0 if start == "0" else 41
    given = {"s": np.array([first])} if first else {}
    for stop in (-3, 42, 900):
        kept = slice(first, max(stop, 0))
        y = function(X=x, W=w, e=np.array([stop]), **given)
        np.testing.assert_allclose(y, x[:, kept] @ w[:, kept].T, atol=1e-3)


def test_every_other_term_of_a_triangle():
    (x,) = normal(64)
    y = as_written("Y<64>[h] = sum[r in 0:h+1](select((h-r)%2 == 0, X<64>[r], 0.0))")(x)
    np.testing.assert_allclose(y, [x[h % 2 : h + 1 : 2].sum() for h in range(64)], atol=1e-12)


def test_a_scatter_that_comes_back_to_a_vector_loads_it_again():
    (x,) = normal(12)
    text = "Y<8>[h] = sum[i](select(i%8 == h, X<12>[i], 0.0))"
    y = as_written(text, replace(NATIVE, target=target_named("generic"), seed=0))(x)
    np.testing.assert_allclose(y, np.bincount(np.arange(12) % 8, x), atol=1e-12)


def test_taps_that_are_far_apart_do_not_copy_what_lies_between():
    text = "Y<1000>[i] = sum[r](pad(X<1000>[i + 100000*r], 0.0) * W<3>[r])"
    function = compile_function(read_program(text), Options("float", target_named("avx2")))
    assert function.workspace_bytes({}) < 10_000
    x, w = normal(1000, 3)
    np.testing.assert_allclose(function(x, w), x * w[0], atol=1e-6)


def test_a_factor_that_only_an_empty_result_lacks_is_not_tested_for_finiteness():
    text = "Y<N>[i] = sum[r in 0:3](select(i + r < N, X<N>[i+r] * F<N,3>[{},r], 0.0))"

    def tests_factor(text):
        schedule = scheduled(optimised_program(read_program(text), AVX2), AVX2)
        return any(isinstance(step, Branch) for step in schedule.steps)

    assert not tests_factor(text.format("N-1"))  # that would read F[-1,r] when N is 0
    assert tests_factor(text.replace("F<N,", "F<2,").format("1"))


def test_a_copy_of_a_table_of_one_row_keeps_the_check_on_its_subscript():
    text = "Y[n,i,k] = sum[j](X<4,64,64>[n,i,j] * E<1,64,64>[ids[n],k,j])"
    x, e = normal((4, 64, 64), (1, 64, 64))
    function = compile_function(read_program(text), AVX2)
    np.testing.assert_allclose(function(X=x, E=e, ids=np.zeros(4, int)), x @ e[0].T, atol=1e-12)
    with pytest.raises(Error, match="ids"):
        function(X=x, E=e, ids=np.array([0, 0, 1, 0]))


def test_a_renamed_index_is_not_taken_for_the_lane_of_a_vector():
    text = "Y[i] = sum[lane](Z<30,900>[lane,i]) * sum[lane](exp(W<20,900>[lane,i]))"
    z, w = normal((30, 900), (20, 900))
    np.testing.assert_allclose(as_written(text)(z, w), z.sum(0) * np.exp(w).sum(0))


def test_a_tensor_may_have_the_name_of_a_constant_of_the_c_library():
    source = generate(read_program("Y[i] = M_2_PI<3>[i]"), NATIVE).source
    assert "*M_2_PI_" in source


def test_a_choice_between_large_integers_in_each_lane():
    program = read_program("Y[i] = X<N>[i] * select(X[i] > 0, N*N, N)")
    (x,) = normal(70_000)
    y = compile_function(program, Options("float", target_named("native")))(x)
    np.testing.assert_allclose(y, x * np.where(x > 0, 70_000**2, 70_000), rtol=1e-6)


@pytest.mark.parametrize("step, shift", [(1, -1), (2, -1), (1, 1 << 40)])
def test_the_chunks_of_a_scatter_are_added_only_inside_its_result(step, shift):
    text = f"""Y<9,2>[v,u] = sum[m,q,n](select(
        int(ids<900000>[q]) == v && {step}*n + int(o<1>[m]) == u, X<1,900000,3>[m,q,n], 0.0))"""
    (x,), ids = normal((1, 900_000, 3)), np.arange(900_000) % 9
    expected = np.zeros((9, 2))
    for n in range(3):
        if 0 <= step * n + shift < 2:
            expected[:, step * n + shift] = np.bincount(ids, x[0, :, n])
    y = compile_function(read_program(text), AVX2)(ids=ids, o=np.array([shift]), X=x)
    np.testing.assert_allclose(y, expected, atol=1e-8)


def test_the_chunks_of_a_scatter_that_an_argmax_shifts_stay_inside_its_result():
    text = """at[z] = argmax[k](S<1,9>[z,k]); Y<9,2>[v,u] = sum[m,q,n](select(
        int(ids<900000>[q]) == v && n + at[m] == u, X<1,900000,3>[m,q,n], 0.0))"""
    program = read_program(text)
    *_, adding = nests(scheduled(optimised_program(program, AVX2), AVX2).steps)
    assert "partial" in adding.reads[-1].tensor.name and adding.guard is not TRUE
    (x,), ids = normal((1, 900_000, 3)), np.arange(900_000) % 9
    y = compile_function(program, AVX2)(S=np.eye(9)[1:2], ids=ids, X=x)
    np.testing.assert_allclose(y, np.c_[np.zeros(9), np.bincount(ids, x[0, :, 0])], atol=1e-8)


def test_an_argmax_of_int_data_is_compared_with_all_of_an_integer():
    text = """def f(S<16,9>, c<1>: int) -> Y {
        at[i] = argmax[k](S[i,k]); Y[i] = select(at[i] == c[0], 1, 7) + S[i,at[i]]; }"""
    function = compile_function(read_program(text, integer_data=True), replace(AVX2, dtype="int"))
    assert set(function(np.zeros((16, 9), np.int32), np.array([2**32]))) == {7}


def test_a_sum_is_not_cut_to_single_terms_for_a_cache_that_nothing_fits():
    text = """Y[i,d] = sum[k in 0:i+1](A<9000,9000>[i,k] * V<9000,64>[k,d])
        * sum[j](B<9000,9001>[i,j] * W<9001,64>[j,d])"""
    steps = scheduled(read_program(text), AVX2).steps
    assert any("j" in nest.ranges for nest in nests(steps))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    "total",
    [
        "logsumexp[k in s[i]:s[i+1]](X[k])",
        "logsumexp[k](X[ids[i,k]])",
        "logsumexp[a in 0:s[i], k in a:s[i]](X[k])",
        "sum[k in s[i]:s[i+1]](tanh(X[k] * max[j](X[ids[j]])))",
    ],
)
def test_a_peak_that_may_fail_is_found_once_before_the_sum_around_it(total, tuned):
    def depth_of_peaks(block, depth=0):
        for statement in block:
            if isinstance(statement, Declare) and statement.variable.name.startswith("max"):
                yield depth
            for inner in ("body", "then", "otherwise"):
                summed = isinstance(statement, For) and statement.axis.name[0] == "k"
                yield from depth_of_peaks(getattr(statement, inner, ()), depth + summed)

    options, program = replace(AVX2, tuned=tuned), read_program(f"Y<5>[i] = {total}")
    procedure = lower(scheduled(optimised_program(program, options), options), "double")
    assert set(depth_of_peaks(procedure.body)) == {0}


@pytest.mark.parametrize("tuned", [False, True])
def test_a_peak_that_may_fail_is_not_found_for_empty_rows(tuned):
    text = "Y<3>[i] = sum[k in 0:n<3>[i]](tanh(X<4>[k] * max[j](X[ids<2>[j]])))"
    function, (x,) = compile_function(read_program(text), replace(AVX2, tuned=tuned)), normal(4)
    assert not function(n=np.zeros(3, int), X=x, ids=np.array([0, -1])).any()
    expected = [np.tanh(x[:n] * x[1:3].max()).sum() for n in (0, 4, 2)]
    np.testing.assert_allclose(function(n=np.array([0, 4, 2]), X=x, ids=np.array([1, 2])), expected)


def test_int_data_compared_with_itself_is_a_mask_like_any_other():
    text = "Y<40>[i] = select(X<40>[i] <= X[i], X[ids<40>[i]], 7)"
    x, ids = np.arange(40, dtype=np.int32), np.arange(40)[::-1]
    for seed in range(4):
        function = as_written(text, replace(NATIVE, dtype="int", seed=seed))
        np.testing.assert_array_equal(function(x, ids), ids)


def test_fast_math_is_refused():
    source = generate(read_program("Y[i] = exp(X[i])"), NATIVE).source
    command = ["cc", "-ffast-math", "-E", "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode and "without -ffast-math" in done.stderr


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_a_triangle_that_a_block_makes_the_longer_of_two_sums(seed):
    text = """Y[i,d] = sum[k in 0:i+1](A<1000,1000>[i,k] * V<1000,64>[k,d])
        * sum[j](B<1000,1001>[i,j] * W<1001,64>[j,d])"""
    a, v, b, w = normal((1000, 1000), (1000, 64), (1000, 1001), (1001, 64))
    y = as_written(text, replace(NATIVE, dtype="float", seed=seed))(a, v, b, w)
    np.testing.assert_allclose(y, (np.tril(a) @ v) * (b @ w), atol=0.02)


def test_partial_results_are_added_under_a_counter_of_another_name():
    # Both the rows that threads share and the columns of `s` are called `i`.
    text = """H[i,j] = tanh(X<16,30000>[i,j]); Z[i] = sum[j](H[i,j]);
        s[i] = sum[n](H[n,i] * Z[n])"""
    (x,) = normal((16, 30_000))
    s = compile_function(read_program(text), Options("float", target_named("avx2")))(x)
    np.testing.assert_allclose(s, np.tanh(x).sum(1) @ np.tanh(x), atol=1e-2)


def test_the_last_block_of_a_strided_gradient_has_rows_of_its_own_in_each_phase():
    program = read_program("Y[p,k] = X<4004>[4*p - r + 7] * W<512,8>[k,r]")
    w, dy = normal((512, 8), (1000, 512))
    expected = np.zeros(4004)
    np.add.at(expected, 4 * np.arange(1000)[:, None] - np.arange(8) + 7, dy @ w)
    function = compile_function(gradient(program, ["X"], prune_inputs=True), AVX2)
    np.testing.assert_allclose(function(W=w, dY=dy), expected, atol=1e-9)


def test_a_scan_does_not_test_the_steps_that_it_has_yet_to_write():
    text = "scan t { H<300>[t] = X[t] + sum[k](select(k < t, A<300>[t-1-k] * H[k] / 99, 0.0)); }"
    function, (x, a) = compile_function(read_program(text), AVX2), normal(300, 300)
    expected = np.zeros(300)
    for t in range(300):
        expected[t] = x[t] + a[:t][::-1] @ expected[:t] / 99
    results = [function(X=x, A=a, out=np.full(300, before)) for before in (0.0, np.nan)]
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], expected, atol=1e-12)


def test_an_axis_of_one_point_may_take_a_reduction_with_it():
    (x,) = normal((1, 40))
    y = as_written("Y[i] = select(i > 0, sum[k](X<1,40>[i,k]), X[i,3])")(x)
    assert y == x[0, 3]


def test_partial_results_are_fewer_than_the_terms_that_they_add_up():
    text = "Y<5,17>[i,j] = sum[k](X<5,17,2>[i,j,k])"
    eager = replace(NATIVE.target, l1_bytes=1024, l2_bytes=4096, thread_cycles=0)
    for seed in range(20):
        schedule = scheduled(read_program(text), replace(NATIVE, target=eager, seed=seed))
        assert "split reduction" not in schedule.techniques


def test_a_scatter_first_sums_the_terms_that_share_a_target():
    text = "Y<3,40000>[i,k] = X<2>[ids<3>[i]]"
    dy = np.full((3, 40000), 0.1, np.float32)
    dx = ac.kernel(text, tuned=False).grad("X")(np.zeros(2, np.float32), np.array([0, 0, 1]), dy)
    np.testing.assert_allclose(dx, [8000, 4000], rtol=1e-6)


@pytest.mark.parametrize("start", [3 * 10**9, 2**31 - 20, -(2**31) - 20])
def test_a_search_may_start_beyond_the_integers_of_a_lane(start):
    x = normal((40, 35))[0].astype(np.float32)
    given = ac.kernel("Y[d] = argmax[t in s<1>[0]:s[0]+40](X<40,35>[t-s[0],d])")
    np.testing.assert_array_equal(given(s=np.array([start]), X=x), x.argmax(0) + start)
    search = f"argmax[t in {start}:{start + 40}](X<40,35>[t-({start}),d])"
    np.testing.assert_array_equal(ac.kernel(f"Y[d] = {search}")(x), x.argmax(0) + start)
    as_real = as_written(f"Y[d] = {search} * 0.5", replace(NATIVE, dtype="float"))
    np.testing.assert_allclose(as_real(x), (x.argmax(0) + start) / 2, rtol=1e-6)


def test_a_long_sum_that_is_not_taken_does_not_look_up_its_start():
    text = "Y<4>[i] = select(g > 0, sum[k in s<4>[p<4>[i]]:s[p[i]]+5000](X<9000>[k]), 0.0)"
    kernel, given = ac.kernel(text), {"s": np.arange(4), "X": np.ones(9000)}
    assert kernel(g=0.0, p=np.full(4, 9), **given).tolist() == [0] * 4
    assert kernel(g=1.0, p=np.arange(4), **given).tolist() == [5000] * 4


@pytest.mark.parametrize("tuned", [False, True])
def test_a_scatter_does_not_look_up_a_place_that_a_condition_on_it_rules_out(tuned):
    text = """def f(M<8,4>, ids<10>: int, p<4>, X<4>) -> Y<8> {
        Y[v] = sum[n](select(M[v,n] > 0 && ids[p[n]] == v, X[n], 0.0));
    }"""
    mask, p = np.ones((8, 1)) * [1, 0, 1, 1], np.array([2, 99, 2, 5])
    y = ac.kernel(text, tuned=tuned)(mask, np.arange(10), p, np.arange(1.0, 5.0))
    assert y.tolist() == [0, 0, 4, 0, 0, 4, 0, 0]


@pytest.mark.parametrize(("terms", "scatters"), [(10, True), (10**9, False)])
def test_a_scatter_reads_nothing_that_only_a_condition_on_its_place_keeps_in_range(terms, scatters):
    text = f"""def f(ids<10>: int, X<10>) -> Y<8> {{
        Y[v] = sum[n in 0:{terms}](select(n + v < 10 && ids[n] == v, X[n], 0.0));
    }}"""
    assert ("scatter" in generate(read_program(text), NATIVE).techniques) == scatters


def test_an_axis_that_bounds_a_reduction_is_not_spelt_out_for_a_sibling():
    text = """E[i] = sum[j](exp(X<20,3>[i,0] * Z<30,3>[j,0]));
        G<20,3>[i,d] = sum[j](exp(X[i,0] * Z[j,0]) * max[k in 0:d+1](X[i,k] * Z[j,k]))"""
    x, z = normal((20, 3), (30, 3))
    products = x[:, None] * z
    expected = (np.exp(products[..., :1]) * np.maximum.accumulate(products, 2)).sum(1)
    np.testing.assert_allclose(as_written(text, outputs=["E", "G"])(x, z)[1], expected)
