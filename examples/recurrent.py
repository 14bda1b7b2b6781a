"""A recurrent network, whose steps share their weights, is trained, saved, loaded and run."""

from pathlib import Path

import numpy as np

import autograd_compiler as ac
from autograd_compiler import training
from autograd_compiler.training import glorot, zeros

random = np.random.default_rng(0)


def sequences(count, length=12):
    """Sines of unknown frequency and phase, and the sample that comes next in each."""
    frequency, phase = random.uniform(0.3, 1.2, (count, 1)), random.uniform(0, 7, (count, 1))
    samples = np.float32(np.sin(frequency * np.arange(length + 1) + phase))
    return samples[:, :-1], samples[:, -1:]


model = """
    X<T,N,1>[t,n,i] = samples<N,T>[n,t];
    scan t { H[t] = rnn_cell(X[t], pad(H[t-1], 0.0), Wx, Wh, b); }
    Y = dense(H[T-1], W, c);
"""
initial = {
    "Wx": glorot(32, 1),
    "Wh": glorot(32, 32),
    "b": zeros(32),
    "W": glorot(1, 32),
    "c": zeros(1),
}
parameters = training.Parameters(initial)
loss = ac.kernel(model + "loss = mse(Y, following);")
samples, following = sequences(2048)
trainer = training.Trainer(loss, parameters, training.adam(3e-3))
trainer.fit({"samples": samples, "following": following}, epochs=20, batch_size=64)

output = Path(__file__).with_name("output")
output.mkdir(exist_ok=True)
parameters.save(output / "recurrent.safetensors")

# Inference needs only the model's text and the file.
loaded = training.Parameters(initial, seed=1)
loaded.load(output / "recurrent.safetensors")
samples, following = sequences(512)
error = np.sqrt(np.mean((loaded.run(ac.kernel(model), samples=samples) - following) ** 2))
naive = np.sqrt(np.mean((samples[:, -1:] - following) ** 2))
print(f"error on unseen sequences: {error:.3f} (repeating the last sample: {naive:.3f})")
assert error < naive / 5
