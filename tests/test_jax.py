"""Kernels as JAX operators, against the same operators written in JAX."""

import re
from pathlib import Path

import numpy as np
import pytest
from python_process import run_python

import autograd_compiler as ac

jax = pytest.importorskip("jax")
jnp = jax.numpy

LAYER = "H[n,o] = X[n,i] * W[o,i]; Y[n,o] = sin(H[n,o]) * H[n,o]"
rng = np.random.default_rng(0)
X, W = (rng.normal(size=shape).astype(np.float32) / 3 for shape in ((3, 16), (2, 16)))


def native(x, w):
    return jnp.sin(x @ w.T) * (x @ w.T)


@pytest.fixture(scope="module")
def k():
    return ac.kernel(LAYER, tuned=False)


def assert_close(got, wanted, tolerance=1e-4):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert isinstance(ours, jax.Array)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def total(function):
    return lambda x, w: (function(x, w) ** 2).sum()


def scanned(f):
    def step(w, x):
        return w + f(x, w).mean(), None

    return lambda x, w: jax.lax.scan(step, w, jnp.stack([x, 2 * x, -x]))[0]


TRANSFORMS = {
    "value": lambda f, x, w: f(x, w),
    "grad": lambda f, x, w: jax.value_and_grad(total(f), (0, 1))(x, w),
    "jvp": lambda f, x, w: jax.jvp(f, (x, w), (x * x, w * w)),
    "vmap": lambda f, x, w: jax.vmap(f, (1, None))(jnp.stack([x, 2 * x], 1), w),
    "vmap of grad": lambda f, x, w: jax.vmap(jax.grad(total(f), 1), (0, None))(
        jnp.stack([x, 2 * x]), w
    ),
    "grad of vmap": lambda f, x, w: jax.grad(total(jax.vmap(f, (0, None))))(
        jnp.stack([x, 2 * x]), w
    ),
    "grad of grad": lambda f, x, w: jax.grad(lambda x: jax.grad(total(f), 1)(x, w).sum())(x),
    "hessian": lambda f, x, w: jax.hessian(total(f), 1)(x, w),
    "grad of scan": lambda f, x, w: jax.grad(total(scanned(f)), (0, 1))(x, w),
    "checkpoint": lambda f, x, w: jax.grad(total(jax.checkpoint(f)), (0, 1))(x, w),
    "transposed batched jvp": lambda f, x, w: jax.linear_transpose(
        jax.vmap(jax.linearize(lambda w: f(x, w), w)[1]), jnp.stack([w, w])
    )(jnp.arange(12.0).reshape(2, 3, 2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_under_jit(k, name):
    got, wanted = (jax.jit(TRANSFORMS[name], static_argnums=0)(f, X, W) for f in (k, native))
    assert_close(got, wanted)


def test_eager_calls_on_the_tuned_path():
    x, w = jnp.tile(X, (11, 1)), jnp.asarray(W)
    assert_close(TRANSFORMS["grad"](ac.kernel(LAYER), x, w), TRANSFORMS["grad"](native, x, w))


def test_large_kernels_run_on_the_threads_of_xla():
    from autograd_compiler.frontends import xla

    exp, x = ac.kernel("Y[i] = exp(X[i])"), jnp.linspace(-1, 1, 1 << 20)
    assert_close(exp(x), jnp.exp(x))
    (operation,) = exp._operator.known.values()
    code = Path(xla.function_of(operation).library._name).read_bytes()
    if b"GOMP_parallel" not in code:
        pytest.skip("it takes GCC with OpenMP")
    assert set(re.findall(rb"GOMP_[\w@]+", code)) == {b"GOMP_parallel"}  # and none from libgomp


def test_a_gradient_is_two_custom_calls_and_no_callback(k):
    text = jax.jit(jax.grad(total(k), (0, 1))).lower(X, W).as_text()
    assert text.count("custom_call @autograd_compiler") == text.count("custom_call") == 2


def test_the_backward_pass_reuses_the_forward_one(k):
    equations = jax.make_jaxpr(jax.grad(total(k), 1))(X, W).eqns
    _, backward = [e.params["operation"].program for e in equations if "operation" in e.params]
    assert [tensor.name for tensor in backward.outputs] == ["dW"]
    assert "W" not in [tensor.name for tensor in backward.inputs]


def test_types_follow_the_arrays(k):
    x, w = jnp.asarray(X, jnp.bfloat16), jnp.asarray(W, jnp.bfloat16)
    assert_close(k(x, w), native(x.astype(float), w.astype(float)).astype(jnp.bfloat16), 1e-2)
    with jax.enable_x64(True):
        x, w = jnp.asarray(X, float), jnp.asarray(W, float)
        assert_close(k(x, w), native(x, w), 1e-12)
        assert k(jnp.asarray(X), jnp.asarray(W)).dtype == jnp.float32


def test_indices_and_integer_results_without_x64():
    text = "Y[n,d] = E[ids[n],d] * s; top[n] = argmax[d](Y[n,d])"
    look = ac.kernel(text, outputs=["Y", "top"], tuned=False)
    table, ids = jnp.asarray(X), jnp.array([2, 0, 2])
    assert_close(look(table, ids, s=2), (2 * table[ids], table[ids].argmax(1)))
    got = jax.jit(jax.grad(lambda e: look(e, ids, 2)[0].sum()))(table)
    assert_close(got, jax.grad(lambda e: 2 * e[ids].sum())(table))
    with pytest.raises(ac.ArgumentError, match=r"ids\[0\] is 3"):
        look(table, ids + 1, 2)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="out of range"):
        jax.block_until_ready(jax.jit(look)(table, ids + 1, 2.0))
    with pytest.raises(ac.ArgumentError, match="must hold integers"):
        look(table, ids * 1.0, 2)


def test_integers_past_int32_are_never_cut_short():
    """Without x64 a saved hash would come back as an int32, and pick another row."""
    table, ids = jnp.arange(7.0), np.arange(1, 50, 5)
    text = "h[n] = ids[n] * 2654435761; Y[n] = E<7>[h[n] % 7] ** 2"
    hashed, rows = ac.kernel(text, ["Y", "h"], tuned=False), ids * 2654435761 % 7
    got = jax.grad(lambda e: hashed(ids, e)[0].sum())(table)
    assert_close(got, jax.grad(lambda e: (e[rows] ** 2).sum())(table))

    look = ac.kernel("Y[n] = E<7>[ids[n] % 7]", tuned=False)
    for call in (look, look, jax.jit(look)):
        assert call(table, jnp.array([2**32 - 1], jnp.uint32)) == (2**32 - 1) % 7
    with jax.enable_x64(True), pytest.raises(ac.ArgumentError, match="does not fit"):
        look(table, jnp.array([2**64 - 1], jnp.uint64))


def test_an_unused_output_adds_no_nan():
    both = ac.kernel("P[i] = X[i] ** 3; Q[i] = log(X[i])", ["P", "Q"], tuned=False)
    x = jnp.array([0.0, 2.0])
    assert_close(jax.jit(jax.grad(lambda x: both(x)[0].sum()))(x), 3 * x**2)
    assert_close(jax.grad(lambda x: both(x)[1].sum())(x + 1), 1 / (x + 1))


def test_shard_map_over_a_batch_axis():
    script = f"""
        import jax, jax.numpy as jnp
        mesh = jax.sharding.Mesh(jax.devices("cpu"), "batch")
        rows, whole = jax.P("batch"), jax.P()
        x, w = jnp.sin(jnp.arange(64.0)).reshape(4, 16), jnp.cos(jnp.arange(32.0)).reshape(2, 16)

        def gradients(f):
            sharded = jax.shard_map(f, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
            loss = lambda x, w: (sharded(x, w) ** 2).sum()
            return jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1)))(x, w))

        ours = gradients(ac.kernel("{LAYER}", tuned=False))
        theirs = gradients(lambda x, w: jnp.sin(x @ w.T) * (x @ w.T))
        print(mesh.size, [np.allclose(a, b, 1e-4, 1e-4) for a, b in zip(ours, theirs)])
    """
    assert run_python(script, JAX_NUM_CPU_DEVICES=2) == "2 [True, True, True]"


def test_symbolic_shapes_and_random_keys_are_refused(k):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 16"), jnp.float32)
    with pytest.raises(ac.ArgumentError, match="symbolic shape"):
        jax.export.export(jax.jit(k))(rows, W)
    with pytest.raises(ac.ArgumentError, match="not supported"):
        k(jax.random.key(0), W)
