"""The gradients of the ten cases, against formulas worked out on paper."""

from pathlib import Path

import numpy as np
import pytest
from numpy import einsum
from numpy.lib.stride_tricks import sliding_window_view

import autograd_compiler as ac

CASES = Path(__file__).parents[1] / "cases"


def conv2d(X, F, dY):
    padded = np.pad(dY, [(0, 0), (0, 0), (2, 2), (2, 2)])
    windows = [sliding_window_view(array, (3, 3), (2, 3)) for array in (padded, X)]
    return [
        einsum("nkhwrs,kcrs->nchw", windows[0], F[:, :, ::-1, ::-1]),
        einsum("ncpqrs,nkpq->kcrs", windows[1], dY),
    ]


def mttkrp(B, C, D, dA):
    return [
        einsum("ij,kj,lj->ikl", dA, C, D),
        einsum("ij,ikl,lj->kj", dA, B, D),
        einsum("ij,ikl,kj->lj", dA, B, C),
    ]


# By case: the shapes of the inputs that its function takes, and its results.
FORMS = {
    1: ({"B": (6, 20), "dC": (6, 20)}, lambda B, dC: [dC * B]),
    2: ({"A": (6, 20), "dB": (6, 20)}, lambda A, dB: [2 * A * dB]),
    3: ({"B": (24, 20), "dC": (12, 20)}, lambda B, dC: [dC @ B.T]),
    4: ({"A": (13, 7), "B": (7, 19), "dC": (13, 19)}, lambda A, B, dC: [dC @ B.T, A.T @ dC]),
    5: ({"B": (12, 10, 6), "C": (10, 24), "D": (6, 24), "dA": (12, 24)}, mttkrp),
    6: ({"X": (2, 6, 10, 12), "F": (8, 6, 3, 3), "dY": (2, 8, 8, 10)}, conv2d),
    7: ({"dB": (20, 28)}, lambda dB: [dB.T]),
    8: ({"dB": (60,)}, lambda dB: [dB.reshape(5, 12)]),
    9: ({"dB": (10, 7)}, lambda dB: [dB.sum(1)]),
    10: ({"dB": (12, 18)}, lambda dB: [np.array([np.convolve(c, [1, 2, 1]) for c in dB.T]).T / 4]),
}


@pytest.mark.parametrize("number", FORMS)
def test_gradient_is_the_closed_form(number):
    shapes, form = FORMS[number]
    random = np.random.default_rng(number)
    # Small whole numbers, so that every sum is exact in any order.
    inputs = {name: random.integers(-5, 6, shape).astype("f") for name, shape in shapes.items()}
    kernel = ac.load(CASES / f"case{number}.json")
    assert kernel.inputs == tuple(shapes)
    results = kernel(**inputs)
    results = results if isinstance(results, tuple) else [results]
    for got, expected in zip(results, form(**inputs), strict=True):
        np.testing.assert_array_equal(got, expected)
