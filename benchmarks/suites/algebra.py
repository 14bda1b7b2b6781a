"""Whether the optimiser finds the algorithm: formulas beside their hand-optimised spellings, and
gradients that must take linear time. Only this compiler is timed on these."""

from dataclasses import replace

from benchmarks.workload import Workload

# fmt: off
_FORMULAS = [
    (
        Workload(
            "chain", "formula", "Y[i] = A[i,j] * B[j,k] * C[k,l] * x[l];",
            700,
            lambda n: {"A": (n, 700), "B": (700, 700), "C": (700, 700), "x": (700,), "Y": (n,)},
        ),
        "u[k] = C[k,l] * x[l]; v[j] = B[j,k] * u[k]; Y[i] = A[i,j] * v[j];",
    ),
    (
        Workload(
            "common_factor", "formula", "Y[i,j] = A[i,k] * B[k,j] + A[i,k] * C[k,j];",
            512, lambda n: {"A": (n, 512), "B": (512, 512), "C": (512, 512), "Y": (n, 512)},
        ),
        "S[k,j] = B[k,j] + C[k,j]; Y[i,j] = A[i,k] * S[k,j];",
    ),
    (
        Workload(
            "separable_sum", "formula", "y = sum[i,j](a[i] * b[j]);",
            100_000, lambda n: {"a": (n,), "b": (n,), "y": ()},
            ranges=dict.fromkeys("ab", (0, 1)),
        ),
        "p = sum[i](a[i]); q = sum[j](b[j]); y = p * q;",
    ),
]

LINEAR = [
    Workload(
        "embedding", "linear", "Y[n,d] = E[ids[n],d];",
        20_000, lambda n: {"E": (n, 32), "ids": (n,), "Y": (n, 32)}, integers={"ids": "E"},
    ),
    Workload(
        "upsampling", "linear", "Y<16*N,D>[n,d] = X<N,D>[n//16,d];",
        20_000, lambda n: {"X": (n, 16), "Y": (16 * n, 16)},
    ),
]
# fmt: on

PAIRS = [
    (formula, replace(formula, name=f"{formula.name}_by_hand", kernel=text))
    for formula, text in _FORMULAS
]
WORKLOADS = [*(workload for pair in PAIRS for workload in pair), *LINEAR]
