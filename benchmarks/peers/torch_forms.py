"""The workloads in PyTorch. In float64, each one's first form gives the values to check against."""

import torch
from torch.nn import functional as F

from benchmarks.peers import shared
from benchmarks.peers.shared import Form, Tensor


def correlation(a: Tensor, b: Tensor) -> Tensor:
    views = shared.windows(F.pad(b, (4,) * 4), 9, 9)
    return torch.stack([(a * v).sum(1) for v in views], 1).reshape(len(a), 9, 9, *a.shape[2:])


def involution_unfold(x: Tensor, f: Tensor) -> Tensor:
    n, g, c, h, w = x.shape
    columns = F.unfold(x.flatten(1, 2), 5, padding=2).view(n, g, c, 25, h, w)
    return (columns * f.view(n, g, 1, 25, h, w)).sum(3)


def local_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    p = torch.softmax(torch.einsum("bid,bidw->biw", q, k.unfold(1, 33, 1)) * 0.125, -1)
    return torch.einsum("biw,bidw->bid", p, v.unfold(1, 33, 1))


def banded_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    offset = torch.arange(k.shape[1])[None] - torch.arange(q.shape[1])[:, None]
    band = (offset >= 0) & (offset < 33)
    return F.scaled_dot_product_attention(q[None], k[None], v[None], band, scale=0.125)[0]


def rgb_stem(x: Tensor, f: Tensor) -> Tensor:
    y = F.conv2d(x.permute(0, 3, 1, 2), f.permute(3, 2, 0, 1), stride=2, padding=3)
    return y.permute(0, 2, 3, 1)


def batch_norm(x: Tensor, g: Tensor, b: Tensor) -> Tensor:
    return F.batch_norm(x.flatten(0, 1), None, None, g, b, training=True).view(x.shape)


def gated_silu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, 1)
    return F.silu(gate) * value


def small_attention(*qkv: Tensor) -> Tensor:
    q, k, v = (x.transpose(0, 1)[None] for x in qkv)
    return F.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1)


def mlp(x: Tensor, *rest: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3, labels = rest
    h = F.linear(F.linear(x, w1, b1).relu(), w2, b2).relu()
    return F.cross_entropy(F.linear(h, w3, b3), labels)


def cnn(x: Tensor, *rest: Tensor) -> Tensor:
    f1, b1, f2, b2, w, b3, labels = rest
    for f, b in ((f1, b1), (f2, b2)):
        x = F.max_pool2d(F.conv2d(x, f, b, padding=1).relu(), 2)
    return F.cross_entropy(F.linear(x.flatten(1), w, b3), labels)


def gru(x: Tensor, *rest: Tensor) -> Tensor:
    """`torch.gru` is what `nn.GRU` calls."""
    w, b, u, c, v, e, labels = rest
    weights = [t.flatten(0, 1) for t in (w, u, b, c)]
    start = x.new_zeros(1, x.shape[1], u.shape[1])
    _, last = torch.gru(x, start, weights, True, 1, 0.0, True, False, False)
    return F.cross_entropy(F.linear(last[0], v, e), labels)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def recurrence(decay: Tensor, drive: Tensor) -> Tensor:
    """Left eager, since torch.compile would unroll every step."""
    states = [torch.zeros_like(drive[:, 0])]
    for keep, add in zip(decay.unbind(1), drive.unbind(1), strict=True):
        states.append(torch.addcmul(add, keep, states[-1]))
    return torch.stack(states[1:], 1)


def selective_scan(step: Tensor, a: Tensor, b: Tensor, x: Tensor, c: Tensor, d: Tensor) -> Tensor:
    states = recurrence(torch.exp(step[..., None] * a), (step * x)[..., None] * b[:, :, None])
    return (states * c[:, :, None]).sum(3) + d * x


_OWN: dict[str, list[Form]] = {
    "conv2d": [lambda x, f: F.conv2d(x, f, padding=1)],
    "conv2d_stride2": [lambda x, f: F.conv2d(x, f, stride=2, padding=1)],
    "pixel_shuffle": [lambda x: F.pixel_shuffle(x, 2)],
    "blur": [lambda b: F.avg_pool2d(b[None], 3, 1)[0]],
    "rmsnorm": [lambda x, g: F.rms_norm(x, g.shape, g, 1e-6)],
    "softmax": [lambda x: torch.softmax(x, 1)],
    "depthwise": [lambda x, f: F.conv2d(x, f[:, None], padding=3, groups=len(f))],
    "correlation": [correlation],
    "involution": [involution_unfold, lambda x, f: shared.involution_shifts(F.pad(x, (2,) * 4), f)],
    "l1_distance": [lambda x, w: torch.cdist(x, w, 1)],
    "tropical_matmul": [lambda a, b: (a[:, :, None] + b).amax(1)],
    "local_attention": [local_attention, banded_attention],
    "small_conv2d": [lambda x, f: F.conv2d(x, f)],
    "rgb_stem_nhwc": [rgb_stem],
    "dilated_conv1d": [lambda x, f: F.conv1d(x, f, dilation=4)],
    "layer_norm": [lambda x, g, b: F.layer_norm(x, g.shape, g, b)],
    "batch_norm": [batch_norm],
    "gated_silu": [gated_silu],
    "embedding_bag": [
        lambda e, ids, w: F.embedding_bag(ids, e, mode="sum", per_sample_weights=w),
        lambda e, ids, w: (F.embedding(ids, e) * w[..., None]).sum(1),
    ],
    "depthwise3d": [lambda x, f: F.conv3d(x, f[:, None], padding=1, groups=len(f))],
    "grey_dilation": [lambda x, f: torch.stack(shared.dilation_terms(x, f)).max(0).values],
    "chamfer": [
        lambda p, q: shared.squared_distances(p, q).min(2).values,
        lambda p, q: shared.expanded_distances(p, q).min(2).values,
    ],
    "log_matmul": [lambda a, b: torch.logsumexp(a[:, :, None] + b[:, None], 3)],
    "locally_connected": [lambda x, f: torch.einsum("ntcr,tkrc->ntk", x.unfold(1, 7, 2), f)],
    "small_attention": [small_attention],
    "mlp": [mlp],
    "cnn": [cnn],
    "gru": [gru],
    "selective_scan": [selective_scan],
    **dict.fromkeys(("chain", "chain_by_hand"), [lambda a, b, c, x: a @ (b @ (c @ x))]),
    **dict.fromkeys(("common_factor", "common_factor_by_hand"), [lambda a, b, c: a @ (b + c)]),
    **dict.fromkeys(("separable_sum", "separable_sum_by_hand"), [lambda a, b: a.sum() * b.sum()]),
    "embedding": [lambda e, ids: e[ids]],
    "upsampling": [lambda x: x.repeat_interleave(16, 0)],
    **dict.fromkeys(("call", "call_and_backward"), [lambda x: 2 * x]),
}
FORMS = shared.merged(shared.shared_forms(torch, torch.relu), _OWN)
