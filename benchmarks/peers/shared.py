"""Spellings that read the same in both frameworks, given the functions that differ."""

from collections.abc import Callable
from typing import Any

Tensor = Any
Form = Callable[..., Tensor]


def windows(x: Tensor, rows: int, columns: int) -> list[Tensor]:
    """The rows x columns shifted views of an image that is already padded."""
    h, w = x.shape[-2] - rows + 1, x.shape[-1] - columns + 1
    return [x[..., r : r + h, s : s + w] for r in range(rows) for s in range(columns)]


def depthwise_shifts(padded: Tensor, f: Tensor) -> Tensor:
    rows, columns = f.shape[-2:]
    views = windows(padded, rows, columns)
    return sum(v * f[:, t // columns, t % columns, None, None] for t, v in enumerate(views))


def depthwise3d_shifts(padded: Tensor, f: Tensor) -> Tensor:
    depth = padded.shape[2] - 2
    return sum(
        v * f[:, o, t // 3, t % 3, None, None, None]
        for o in range(3)
        for t, v in enumerate(windows(padded[:, :, o : o + depth], 3, 3))
    )


def involution_shifts(padded: Tensor, f: Tensor) -> Tensor:
    return sum(v * f[:, :, None, t // 5, t % 5] for t, v in enumerate(windows(padded, 5, 5)))


def dilation_terms(x: Tensor, f: Tensor) -> list[Tensor]:
    return [v + f[:, t // 5, t % 5, None, None] for t, v in enumerate(windows(x, 5, 5))]


def squared_distances(p: Tensor, q: Tensor) -> Tensor:
    return ((p[..., :, None, :] - q[..., None, :, :]) ** 2).sum(-1)


def expanded_distances(p: Tensor, q: Tensor) -> Tensor:
    """Faster, though it loses digits when points are close."""
    return (p * p).sum(-1)[..., :, None] + (q * q).sum(-1)[..., None, :] - 2 * p @ q.mT


def shared_forms(xp: Any, relu: Form) -> dict[str, list[Form]]:
    def capsule_conv(x: Tensor, f: Tensor) -> Tensor:
        h = x.shape[1] - 2
        return sum(
            xp.einsum("npqcam,kcmb->npqkab", x[:, r : r + h, s : s + h], f[:, :, r, s])
            for r in range(3)
            for s in range(3)
        )

    def autoencoder(x: Tensor, *weights: Tensor) -> Tensor:
        w1, b1, w2, b2, w3, b3, w4, b4 = weights
        h = xp.tanh(relu(xp.tanh(x @ w1.T + b1) @ w2.T + b2) @ w3.T + b3)
        return ((h @ w4.T + b4 - x) ** 2).mean()

    def locally_connected(x: Tensor, f: Tensor) -> Tensor:
        taps = xp.stack([x[:, r : r + 2 * f.shape[0] - 1 : 2] for r in range(f.shape[2])], 2)
        return xp.einsum("ntrc,tkrc->ntk", taps, f)

    return {
        "matmul": [lambda a, b: a @ b],
        "mttkrp": [
            lambda b, c, d: xp.einsum("ikl,kj,lj->ij", b, c, d),
            lambda b, c, d: xp.einsum("ikj,kj->ij", xp.einsum("ikl,lj->ikj", b, d), c),
        ],
        "elementwise": [lambda a, b: a * b + 1],
        "transpose": [lambda a: a.T],
        "broadcast": [lambda x, g, b: x * g[:, None] + b[:, None]],
        "blur": [lambda b: sum(windows(b, 3, 3)) / 9],
        "capsule_conv": [capsule_conv],
        "l1_distance": [lambda x, w: abs(x[:, None] - w).sum(2)],
        "rbf_sum": [
            lambda x, z, b: xp.exp(-squared_distances(x, z)) @ b,
            lambda x, z, b: xp.exp(2 * x @ z.T - (x * x).sum(1)[:, None] - (z * z).sum(1)) @ b,
        ],
        "small_matmul": [lambda a, b: a @ b],
        "autoencoder": [autoencoder],
        "gram_float64": [lambda a, b: a.T @ b],
        "channels_last": [lambda x: xp.moveaxis(x, 1, 3)],
        "locally_connected": [locally_connected],
        "neighbour_distances": [
            lambda q, x, ids: xp.sqrt(((q[:, None] - x[ids]) ** 2).sum(2) + 1e-6)
        ],
        "logistic_float64": [lambda x, w, y: xp.log1p(xp.exp(-y * (x @ w))).mean()],
    }


def merged(first: dict[str, list[Form]], second: dict[str, list[Form]]) -> dict[str, list[Form]]:
    return {name: first.get(name, []) + second.get(name, []) for name in first | second}
