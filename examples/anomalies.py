"""A four-layer autoencoder learns what is normal, and finds anomalies by reconstruction error."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import autograd_compiler as ac
from autograd_compiler import training
from autograd_compiler.training import glorot, he, zeros

random = np.random.default_rng(0)


def waves(count):
    """Normal signals: 32 samples of a sine, of any phase and of varying height."""
    phase, height = random.uniform(0, 2 * np.pi, (count, 1)), random.uniform(0.5, 1, (count, 1))
    clean = height * np.sin(np.linspace(0, 4 * np.pi, 32) + phase)
    return np.float32(clean + random.normal(0, 0.03, clean.shape))


model = """
    code = tanh(dense(relu(dense(X, W1, b1)), W2, b2));
    R = dense(relu(dense(code, W3, b3)), W4, b4);
"""
weights = {"W1": he(16, 32), "W2": glorot(4, 16), "W3": he(16, 4), "W4": glorot(32, 16)}
biases = {"b1": zeros(16), "b2": zeros(4), "b3": zeros(16), "b4": zeros(32)}
parameters = training.Parameters(weights | biases)
trainer = training.Trainer(ac.kernel(model + "loss = mse(R, X);"), parameters, training.adam(3e-3))
trainer.fit({"X": waves(2048)}, epochs=40, batch_size=64)

signals, anomalous = waves(1000), np.arange(1000) % 20 == 0
signals[anomalous, random.integers(32, size=50)] *= -1  # one sample is flipped...
signals[anomalous, random.integers(32, size=50)] += 0.6  # ...and another has a spike
scorer = ac.kernel(model + "error[n] = sum[d]((R[n,d] - X[n,d]) ** 2);")
threshold = 2 * np.quantile(parameters.run(scorer, X=waves(1000)), 0.99)
errors = parameters.run(scorer, X=signals)

found, false_alarms = (errors[anomalous] > threshold).sum(), (errors[~anomalous] > threshold).sum()
print(f"found {found} of {anomalous.sum()} anomalies, with {false_alarms} false alarms")
assert found >= 48 and false_alarms <= 2

figure = Figure((6, 4), layout="constrained")
axes, bins = figure.subplots(), np.geomspace(errors.min(), errors.max(), 50)
axes.hist(errors[~anomalous], bins, label="normal")
axes.hist(errors[anomalous], bins, label="anomalous")
axes.axvline(threshold, color="black", linestyle="--", label="threshold")
axes.set(xscale="log", xlabel="reconstruction error", ylabel="signals")
axes.legend()
output = Path(__file__).with_name("output")
output.mkdir(exist_ok=True)
figure.savefig(output / "anomalies.png")
