"""Linear and logistic regression, with the five optimisers' loss curves side by side."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import autograd_compiler as ac
from autograd_compiler import training

random = np.random.default_rng(0)
true_w, true_b = np.array([1.5, -2.0, 0.5, 3.0]), 0.5
X = random.normal(size=(2048, 4)) * [1, 0.3, 2, 0.5]  # uneven scales tell the optimisers apart
score = X @ true_w + true_b

SCORE = "Z<N>[n] = X[n,d] * w[d] + b;"
problems = {
    "linear": (
        ac.kernel(SCORE + "loss = sum[n]((Z[n] - Y[n]) ** 2) / N"),
        score + random.normal(0, 0.3, len(X)),
    ),
    "logistic": (
        ac.kernel(SCORE + "loss = sum[n](logsumexp[k in 0:2](k * Z[n]) - Y[n] * Z[n]) / N"),
        random.random(len(X)) < 1 / (1 + np.exp(-score)),
    ),
}
optimisers = {
    "gradient descent": training.sgd(0.1),
    "momentum": training.momentum(0.03),
    "Nesterov": training.nesterov(0.03),
    "Adagrad": training.adagrad(0.5),
    "Adam": training.adam(0.05),
}

figure = Figure((10, 4), layout="constrained")
for axes, (problem, (loss, Y)) in zip(figure.subplots(1, 2), problems.items(), strict=True):
    data = {"X": np.float32(X), "Y": np.float32(Y)}
    for name, optimiser in optimisers.items():
        parameters = training.Parameters({"w": training.zeros(4), "b": 0})
        trainer = training.Trainer(loss, parameters, optimiser)
        losses = trainer.fit(data, epochs=200, batch_size=256, progress=False)
        axes.loglog(range(1, len(losses) + 1), losses, label=name)
        print(f"{problem:8} {name:16} loss {losses[-1]:.4f}  w = {parameters['w'].round(2)}")
        assert losses[-1] < 1.02 * loss(w=np.float32(true_w), b=true_b, **data)
    axes.set(title=f"{problem} regression", xlabel="epoch", ylabel="loss")
    axes.legend()

output = Path(__file__).with_name("output")
output.mkdir(exist_ok=True)
figure.savefig(output / "regression.png")
