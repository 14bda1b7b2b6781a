"""The workloads in JAX."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.peers import shared
from benchmarks.peers.shared import Form, Tensor


def padded(x: Tensor, margin: int, axes: int = 2) -> Tensor:
    return jnp.pad(x, [(0, 0)] * (x.ndim - axes) + [(margin, margin)] * axes)


def conv(x: Tensor, f: Tensor, stride: int, margin: int, layout: Tensor = None) -> Tensor:
    padding = [(margin, margin)] * 2
    return lax.conv_general_dilated(x, f, (stride, stride), padding, dimension_numbers=layout)


def pixel_shuffle(x: Tensor) -> Tensor:
    n, c, h, w = x.shape
    cells = x.reshape(n, c // 4, 2, 2, h, w)
    return cells.transpose(0, 1, 4, 2, 5, 3).reshape(n, c // 4, 2 * h, 2 * w)


def correlation(a: Tensor, b: Tensor) -> Tensor:
    views = shared.windows(padded(b, 4), 9, 9)
    return jnp.stack([(a * v).sum(1) for v in views], 1).reshape(len(a), 9, 9, *a.shape[2:])


def local_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    at = jnp.arange(q.shape[1])[:, None] + jnp.arange(33)
    p = jax.nn.softmax(jnp.einsum("bid,biwd->biw", q, k[:, at]) * 0.125, -1)
    return jnp.einsum("biw,biwd->bid", p, v[:, at])


def normalised(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def gated_silu(x: Tensor) -> Tensor:
    gate, value = jnp.split(x, 2, 1)
    return jax.nn.silu(gate) * value


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def mlp(x: Tensor, *rest: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3, labels = rest
    h = jax.nn.relu(jax.nn.relu(x @ w1.T + b1) @ w2.T + b2)
    return cross_entropy(h @ w3.T + b3, labels)


def pool_by_window(x: Tensor) -> Tensor:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def pool_by_reshape(x: Tensor) -> Tensor:
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max((3, 5))


def cnn(pool: Form) -> Form:
    def loss(x: Tensor, *rest: Tensor) -> Tensor:
        f1, b1, f2, b2, w, b3, labels = rest
        for f, b in ((f1, b1), (f2, b2)):
            x = pool(jax.nn.relu(conv(x, f, 1, 1) + b[:, None, None]))
        return cross_entropy(x.reshape(len(x), -1) @ w.T + b3, labels)

    return loss


def gru(x: Tensor, *rest: Tensor) -> Tensor:
    w, b, u, c, v, e, labels = rest

    def cell(h: Tensor, drive: Tensor) -> tuple[Tensor, None]:
        state = jnp.einsum("ni,goi->ngo", h, u) + c
        reset, keep = (jax.nn.sigmoid(drive[:, g] + state[:, g]) for g in range(2))
        return (1 - keep) * jnp.tanh(drive[:, 2] + reset * state[:, 2]) + keep * h, None

    start = jnp.zeros((x.shape[1], u.shape[1]), x.dtype)
    last, _ = lax.scan(cell, start, jnp.einsum("tni,goi->tngo", x, w) + b)
    return cross_entropy(last @ v.T + e, labels)


def selective_scan(step: Tensor, a: Tensor, b: Tensor, x: Tensor, c: Tensor, d: Tensor) -> Tensor:
    def advance(h: Tensor, now: list[Tensor]) -> tuple[Tensor, Tensor]:
        step, b, x, c = now
        h = jnp.exp(step[..., None] * a) * h + (step * x)[..., None] * b[:, None]
        return h, (h * c[:, None]).sum(2)

    start = jnp.zeros((len(x), *a.shape), x.dtype)
    _, y = lax.scan(advance, start, [t.swapaxes(0, 1) for t in (step, b, x, c)])
    return y.swapaxes(0, 1) + d * x


def parallel_scan(step: Tensor, a: Tensor, b: Tensor, x: Tensor, c: Tensor, d: Tensor) -> Tensor:
    terms = jnp.exp(step[..., None] * a), (step * x)[..., None] * b[:, :, None]
    _, states = lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), terms, axis=1)
    return (states * c[:, :, None]).sum(3) + d * x


_OWN: dict[str, list[Form]] = {
    "conv2d": [lambda x, f: conv(x, f, 1, 1)],
    "conv2d_stride2": [lambda x, f: conv(x, f, 2, 1)],
    "pixel_shuffle": [pixel_shuffle],
    "blur": [lambda b: lax.reduce_window(b, 0.0, lax.add, (3, 3), (1, 1), "VALID") / 9],
    "rmsnorm": [lambda x, g: x * lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6) * g],
    "softmax": [lambda x: jax.nn.softmax(x, 1)],
    "depthwise": [lambda x, f: shared.depthwise_shifts(padded(x, 3), f)],
    "correlation": [correlation],
    "involution": [lambda x, f: shared.involution_shifts(padded(x, 2), f)],
    "tropical_matmul": [lambda a, b: (a[:, :, None] + b).max(1)],
    "local_attention": [local_attention],
    "small_conv2d": [lambda x, f: conv(x, f, 1, 0)],
    "rgb_stem_nhwc": [lambda x, f: conv(x, f, 2, 3, ("NHWC", "HWIO", "NHWC"))],
    "dilated_conv1d": [lambda x, f: lax.conv_general_dilated(x, f, (1,), "VALID", None, (4,))],
    "layer_norm": [lambda x, g, b: normalised(x, (1,)) * g + b],
    "batch_norm": [lambda x, g, b: normalised(x, (0, 1)) * g + b],
    "gated_silu": [gated_silu],
    "embedding_bag": [lambda e, ids, w: (e[ids] * w[..., None]).sum(1)],
    "depthwise3d": [lambda x, f: shared.depthwise3d_shifts(padded(x, 1, 3), f)],
    "grey_dilation": [lambda x, f: jnp.stack(shared.dilation_terms(x, f)).max(0)],
    "chamfer": [
        lambda p, q: shared.squared_distances(p, q).min(2),
        lambda p, q: shared.expanded_distances(p, q).min(2),
    ],
    "log_matmul": [lambda a, b: jax.nn.logsumexp(a[:, :, None] + b[:, None], 3)],
    "small_attention": [
        lambda q, k, v: jnp.einsum(
            "hij,jhd->ihd", jax.nn.softmax(jnp.einsum("ihd,jhd->hij", q, k) * 0.25), v
        )
    ],
    "mlp": [mlp],
    "cnn": [cnn(pool_by_window), cnn(pool_by_reshape)],
    "gru": [gru],
    "selective_scan": [selective_scan, parallel_scan],
}
FORMS = shared.merged(shared.shared_forms(jnp, jax.nn.relu), _OWN)
