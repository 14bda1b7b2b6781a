"""conv2d, flatten and mean squared error: prints the input's gradient program, and descends it."""

import numpy as np

import autograd_compiler as ac

loss = ac.kernel("""
    def model(X<4,3,28,28>, F<8,3,3,3>, target) -> loss {
        loss = mse(flatten(conv2d(X, F, 0, 1, 1)), target);  # no bias, stride 1, padding 1
    }
""")
print(loss.grad("X"))

random = np.random.default_rng(0)
F = random.standard_normal((8, 3, 3, 3), np.float32)
hidden = random.standard_normal((4, 3, 28, 28), np.float32)
padded = np.pad(hidden, [(0, 0), (0, 0), (1, 1), (1, 1)])
windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
target = np.einsum("ncpqrs,kcrs->nkpq", windows, F).reshape(4, -1)

# Eight channels say more than three, so descent finds the very image that gave the target.
X, value_and_grad = np.zeros_like(hidden), loss.value_and_grad("X")
for step in range(151):
    value, dX = value_and_grad(X, F, target)
    X -= 60 * dX
    if step % 50 == 0:
        print(f"step {step:3}: loss {value:.3g}")
assert np.allclose(X, hidden, atol=1e-2)
