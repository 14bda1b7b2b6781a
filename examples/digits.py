"""An MLP and a small convolutional network that read scikit-learn's 8 x 8 handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits

import autograd_compiler as ac
from autograd_compiler import training
from autograd_compiler.training import glorot, he, zeros

digits = load_digits()
images, labels = np.float32(digits.images[:, None] / 16), digits.target
train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [1440])

models = {
    "MLP": (
        "Z = dense(relu(dense(flatten(X), W1, b1)), W2, b2);",
        {"W1": he(64, 64), "b1": zeros(64), "W2": glorot(10, 64), "b2": zeros(10)},
    ),
    "convolutional network": (
        "Z = dense(flatten(max_pool(relu(conv2d(X, F, b1, 1, 1)), 2)), W, b2);",
        {"F": he(16, 1, 3, 3), "b1": zeros(16), "W": glorot(10, 16 * 4 * 4), "b2": zeros(10)},
    ),
}

for name, (model, initial) in models.items():
    parameters = training.Parameters(initial)
    loss = ac.kernel(model + "loss = cross_entropy(Z, labels);")
    trainer = training.Trainer(loss, parameters, training.adam(3e-3))
    trainer.fit({"X": images[train], "labels": labels[train]}, epochs=20, batch_size=32)

    guesses = parameters.run(ac.kernel(model + "digit[n] = argmax[c](Z[n,c]);"), X=images[test])
    accuracy = np.mean(guesses == labels[test])
    print(f"{name}: {accuracy:.1%} of {len(test)} unseen digits are right")
    assert accuracy >= 0.95
