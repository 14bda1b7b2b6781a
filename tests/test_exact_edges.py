"""A quotient that cancels exactly, however it is nested, is not turned into a rounded product."""

import numpy as np

import autograd_compiler as ac

# Each is 0 at its divisor. In float32, `10 * 0.1` exceeds 1 once fused, and `41 * (1/41)` is less.
EDGES = [
    "sqrt(1 - A[i]/10 - Z[i]/3)",
    "sqrt(1 - (B[i]/41)**2)",
    "sqrt(1 - abs(B[i]/41))",
    "sqrt(min(1, 1 - A[i]/10))",
    "sqrt(max(0, 1 - B[i]/41))",
    "sqrt(select(Z[i] < 1, 1 - A[i]/10, 1))",
    "atan2(1 - A[i]/10, 1)",
]


def test_an_edge_is_exactly_zero():
    # Inputs of its own for each, or one protected quotient would protect the others.
    texts = [text.replace("A", f"A{n}").replace("B", f"B{n}") for n, text in enumerate(EDGES)]
    names = [f"Y{n}" for n in range(len(EDGES))]
    kernel = ac.kernel("".join(map("{}[i] = {};".format, names, texts)), names)
    values = {"A": 10, "B": 41, "Z": 0}
    results = kernel(*(np.full(16, values[name[0]], np.float32) for name in kernel.inputs))
    assert [text for text, result in zip(EDGES, results, strict=True) if result.any()] == []
