"""Each way of loading and storing a vector, against NumPy, at lengths that leave a remainder."""

from dataclasses import replace

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler.options import Options
from autograd_compiler.pipeline import generate, scheduled
from autograd_compiler.runtime.function import compile_function
from autograd_compiler.schedule.printer import print_schedule
from autograd_compiler.syntax import read_program
from autograd_compiler.target import target_named

N = 103
i = np.arange(N)
SUBSCRIPTS = ["2*i + 1", "3*i", "7*i + 2", "19*i", "400 - i", "900 - 3*i", "i // 2", "i // 3 + 5"]
SUBSCRIPTS += ["300*(i % 2) + i // 2", "2*(i // 2) + 1 - i % 2", "i % 5", "min(i, 40)"]


@pytest.mark.parametrize("target", ["generic", "native"])
def test_every_pattern_of_lanes_and_its_gradient(target):
    rng = np.random.default_rng(0)
    x, seeds = rng.standard_normal((3, 2000)), rng.standard_normal((len(SUBSCRIPTS), 3, N))
    names = [f"Y{n}" for n in range(len(SUBSCRIPTS))]
    text = "".join(
        f"{y}<3,{N}>[b,i] = X[b, {at}];" for y, at in zip(names, SUBSCRIPTS, strict=True)
    )
    kernel = ac.kernel(text, names, target=target).value_and_grad("X")
    *values, dx = kernel(x.astype(np.float32), *seeds.astype(np.float32))
    expected = np.zeros_like(x)
    for at, value, seed in zip(SUBSCRIPTS, values, seeds, strict=True):
        places = eval(at, {"i": i, "min": np.minimum})
        np.testing.assert_array_equal(value, x[:, places].astype(np.float32), at)
        np.add.at(expected, (slice(None), places), seed)
    np.testing.assert_allclose(dx, expected, atol=1e-5)


@pytest.mark.parametrize("channels", [2, 3, 5, 16, 21])
def test_a_short_axis_moves_to_and_from_the_end(channels):
    rng = np.random.default_rng(channels)
    x, dy = rng.standard_normal((2, 1009, channels)), rng.standard_normal((2, channels, 1009))
    y, dx = ac.kernel("Y[n,c,p] = 2 * X[n,p,c]").value_and_grad("X")(x, dy)
    np.testing.assert_array_equal(y, 2 * x.transpose(0, 2, 1))
    np.testing.assert_array_equal(dx, 2 * dy.transpose(0, 2, 1))


def test_the_rows_of_a_triangle_share_a_tile():
    rng = np.random.default_rng(1)
    a, x, dy = (rng.standard_normal(shape) for shape in ((53, 53), (53, 37), (53, 37)))
    kernel = ac.kernel("Y[i,k] = sum[j in 0:i+1](A[i,j] * X[j,k])")
    y, da, dx = kernel.value_and_grad("A", "X")(a, x, dy)
    np.testing.assert_allclose(y, np.tril(a) @ x, atol=1e-12)
    np.testing.assert_allclose(da, np.tril(dy @ x.T), atol=1e-12)
    np.testing.assert_allclose(dx, np.tril(a).T @ dy, atol=1e-12)


def test_a_scan_along_the_last_axis():
    rng = np.random.default_rng(2)
    x, dh = rng.standard_normal((2, 211, 307))
    kernel = ac.kernel("scan t { H[b,t] = pad(H[b,t-1], 0.0) + X[b,t]; }")
    h, dx = kernel.value_and_grad("X")(x, dh)
    np.testing.assert_allclose(h, x.cumsum(1), atol=1e-11)
    np.testing.assert_allclose(dx, dh[:, ::-1].cumsum(1)[:, ::-1], atol=1e-11)


def test_gathers_and_scatters_across_channels_that_are_far_apart():
    rng = np.random.default_rng(3)
    x, dy = rng.standard_normal((19, 301)), rng.standard_normal((19, 2003))
    ids = rng.integers(300, size=2003)
    kernel = ac.kernel("Y[c,p] = sum[a in 0:2](X[c, ids[p] + a])")
    y, dx = kernel.value_and_grad("X")(x, ids, dy)
    expected = np.zeros_like(x)
    for a in (0, 1):
        np.add.at(expected, (slice(None), ids + a), dy)
    np.testing.assert_allclose(y, x[:, ids] + x[:, ids + 1], atol=1e-12)
    np.testing.assert_allclose(dx, expected, atol=1e-12)


@pytest.mark.parametrize("length", [256, 301])
def test_results_written_past_the_caches_whatever_their_rows_alignment(length):
    rng = np.random.default_rng(4)
    x, g = rng.standard_normal((37, length)), rng.standard_normal(length)
    program = read_program(f"Y[n,d] = X<37,{length}>[n,d] * g[d]")
    options = Options("double", replace(target_named("avx2"), l3_bytes=4096))
    assert "streaming" in generate(program, options).techniques
    np.testing.assert_array_equal(compile_function(program, options)(x, g), x * g)


def test_a_long_sum_under_a_condition_on_sizes_is_blocked_too():
    x = np.full(20_000_000, 0.1, np.float32)
    total = ac.kernel("y = select(s > 0, sum[i](X[i]), 0)")(np.float32(1), x)
    assert total == pytest.approx(2_000_000, rel=1e-5)


@pytest.mark.parametrize("sizes", [{"N": 5, "D": 37}, {}], ids=["fixed", "open"])
def test_the_gradient_of_a_gate_runs_in_pieces(sizes):
    rng = np.random.default_rng(5)
    x, dy = rng.standard_normal((5, 3 * 37)), rng.standard_normal((5, 37))
    kernel = ac.kernel("Y<N,D>[n,d] = X<N,3*D>[n,d] * X[n, 2*D + d]").bind(**sizes).grad("X")
    options = Options("double", target_named("avx2"))
    assert "select(" not in print_schedule(scheduled(kernel.program, options))
    expected = np.hstack([dy * x[:, 74:], 0 * dy, dy * x[:, :37]])
    np.testing.assert_array_equal(compile_function(kernel.program, options)(x, dy), expected)


@pytest.mark.parametrize("shape", [(9, 70), (23, 301)])
def test_a_stencil_runs_its_interior_apart_from_its_border(shape):
    x = np.random.default_rng(6).standard_normal(shape)
    taps = "pad(X<H,W>[i-1,j], 1.0) + pad(X[i,j+2], 1.0) - pad(X[i+1,j-1], 1.0)"
    program = ac.kernel(f"Y<H,W>[i,j] = {taps}").bind(H=shape[0], W=shape[1]).program
    options = Options("double", target_named("avx2"))
    assert "interior" in print_schedule(scheduled(program, options))
    padded = np.pad(x, 2, constant_values=1)
    expected = padded[1:-3, 2:-2] + padded[2:-2, 4:] - padded[3:-1, 1:-3]
    np.testing.assert_array_equal(compile_function(program, options)(x), expected)


def test_an_integer_compared_with_itself_is_a_constant():
    program = read_program("Y[i] = select(X[i] > X[i], 1, 2)", integer_data=True)
    assert "0 > 0 ? 1 : 2" in generate(program, Options("int", tuned=False)).source
