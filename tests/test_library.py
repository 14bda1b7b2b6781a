"""Each definition of the library, and its gradients, against PyTorch's."""

import numpy as np
import pytest

from autograd_compiler.harness.reference import evaluate
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.parse import library

torch = pytest.importorskip("torch")
F = torch.nn.functional

IMAGES = (2, 3, 7, 8)
GATES = [(12, 3), (12, 4), (12,), (12,)]


def gru(steps, *weights):
    states = [torch.zeros(2, 4, dtype=steps.dtype)]
    for step in steps:
        states.append(torch.gru_cell(step, states[-1], *weights))
    return torch.stack(states[1:])


CALLS = {
    "Y = dense(X, W, b)": (F.linear, [(4, 3), (5, 3), (5,)]),
    "Y = conv2d(X, W, b, 1, 0)": (F.conv2d, [IMAGES, (4, 3, 3, 2), (4,)]),
    "Y = conv2d(X, W, 0, 2, 1)": (lambda x, w: F.conv2d(x, w, None, 2, 1), [IMAGES, (4, 3, 3, 3)]),
    "Y = max_pool(X, 2)": (lambda x: F.max_pool2d(x, 2), [IMAGES]),
    "Y = avg_pool(X, 3)": (lambda x: F.avg_pool2d(x, 3), [IMAGES]),
    "Y = flatten(X)": (lambda x: x.flatten(1), [IMAGES]),
    "Y = softmax(X * 1000)": (lambda x: F.softmax(x * 1000, 1), [(3, 5)]),
    "Y[b] = softmax(X[b])": (lambda x: F.softmax(x, 2), [(2, 3, 5)]),
    "Y = layer_norm(X, g, b)": (lambda x, g, b: F.layer_norm(x, (5,), g, b), [(3, 5), (5,), (5,)]),
    "Y = attention(Q, K, V)": (F.scaled_dot_product_attention, [(2, 3, 4), (2, 5, 4), (2, 5, 6)]),
    "Y = rnn_cell(X, H, Wx, Wh, b)": (
        lambda x, h, wx, wh, b: torch.rnn_tanh_cell(x, h, wx, wh, b, 0 * b),
        [(2, 3), (2, 4), (4, 3), (4, 4), (4,)],
    ),
    "Y = gru_cell(X, H, Wx, Wh, bx, bh)": (torch.gru_cell, [(2, 3), (2, 4), *GATES]),
    "scan t { Y[t] = gru_cell(X[t], pad(Y[t-1], 0.0), Wx, Wh, bx, bh); }": (
        gru,
        [(5, 2, 3), *GATES],
    ),
    "Y = mse(X, T)": (F.mse_loss, [(3, 4), (3, 4)]),
    "Y = cross_entropy(X, labels)": (F.cross_entropy, [(3, 4), np.array([3, 0, 3])]),
}


@pytest.mark.parametrize("text", CALLS)
def test_value_and_gradients(text):
    (function, shapes), program, draw = CALLS[text], read_program(text), np.random.default_rng(0)
    arrays = {
        tensor.name: shape if tensor.integer else draw.normal(size=shape)
        for tensor, shape in zip(program.inputs, shapes, strict=True)
    }
    real = [tensor.name for tensor in program.inputs if not tensor.integer]
    tensors = {name: torch.tensor(a, requires_grad=name in real) for name, a in arrays.items()}
    value = function(*tensors.values())
    seed = np.asarray(draw.normal(size=value.shape))
    value.backward(torch.tensor(seed))

    got = evaluate(gradient(program, real, with_value=True), {**arrays, "dY": seed})
    expected = [value.detach(), *(tensors[name].grad for name in real)]
    for ours, theirs in zip(got.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-9, atol=1e-11, strict=True)


def test_every_definition_is_compared():
    assert all(any(f" {name}(" in text for text in CALLS) for name in library().functions)
