"""Fits the polynomials of the vector library: `python tools/fit_polynomials.py`.

Each is a weighted least-squares fit at Chebyshev nodes, which comes close to the minimax fit. The
weight turns the polynomial's error into the relative error of the function that uses it. Each
coefficient is rounded to its type before the next is fitted, so later ones make up for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import atan, atanh, cos, erf, erfc, expm1, log, log1p, mp, mpf, pi, sin, sqrt

OUTPUT = Path(__file__).parent.parent / "autograd_compiler/emit/c/polynomials.c"
NODES = 120
ROUNDING: dict[str, type[np.floating]] = {"float": np.float32, "double": np.float64}


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    terms: dict[str, int]
    interval: tuple[float, float]
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]


def odd_series(
    name: str, function: Callable[[mpf], mpf], limit: float, terms: dict[str, int]
) -> Fit:
    return Fit(
        f"{name}_series",
        f"{name}(s) = s + s**3 * this(s**2), for |s| <= {limit}",
        terms,
        (0, limit**2),
        lambda x: (function(sqrt(x)) / sqrt(x) - 1) / x,
        lambda x: x * sqrt(x) / function(sqrt(x)),
    )


FITS = [
    Fit(
        "exp_series",
        "exp(x) = 1 + x + x**2 * this(x), for |x| <= log(2) / 2",
        {"float": 5, "double": 11},
        (-0.347, 0.347),
        lambda x: (expm1(x) - x) / x**2,
        lambda x: x**2 / expm1(x),
    ),
    Fit(
        "log_series",
        "log(1 + x) = x + x**2 * this(x), for -1/4 <= x <= 1/2",
        {"float": 8},
        (-0.25, 0.5),
        lambda x: (log1p(x) - x) / x**2,
        lambda x: x**2 / log1p(x),
    ),
    Fit(
        "erf_series",
        "erf(x) = 1 - exp(-x * this(x)), for 0 <= x <= 4",
        {"float": 9},
        (0, 4),
        lambda x: -log(erfc(x)) / x,
        lambda x: x * erfc(x) / erf(x),
    ),
    Fit(
        "erf_series",
        "erf(x) = 1 - exp(-x * this(x)), for 0 <= x <= 6",
        {"double": 23},
        (0, 6),
        lambda x: -log(erfc(x)) / x,
        lambda x: x * erfc(x) / erf(x),
    ),
    odd_series("atanh", atanh, 0.2, {"float": 4, "double": 8}),
    odd_series("sin", sin, 1.6, {"float": 4, "double": 8}),
    odd_series("atan", atan, 1, {"float": 8, "double": 20}),
]


def coefficients(fit: Fit, dtype: str) -> list[str]:
    """From the constant term up."""
    low, high = fit.interval
    nodes = [low + (high - low) * (1 + cos(pi * (k + 0.5) / NODES)) / 2 for k in range(NODES)]
    count = fit.terms[dtype]
    basis = mp.matrix([[fit.weight(x) * x**power for power in range(count)] for x in nodes])
    gram = basis.T * basis
    rest = basis.T * mp.matrix([fit.weight(x) * fit.function(x) for x in nodes])
    found = []
    for power in range(count):
        value = ROUNDING[dtype](mp.lu_solve(gram[power:, power:], rest[power:, 0])[0])
        rest -= gram[:, power] * float(value)
        found.append(str(value) + ("f" if dtype == "float" else ""))
    return found


def snippet(fit: Fit, dtype: str) -> str:
    highest, *lower = reversed(coefficients(fit, dtype))
    steps = "".join(f"    y = y * x + {term};\n".replace("+ -", "- ") for term in lower)
    return (
        f"//: {fit.name} | {dtype}\n// {fit.meaning}\n"
        f"$inline $real @($real x) {{\n    $real y = @splat({highest});\n{steps}    return y;\n}}\n"
    )


if __name__ == "__main__":
    mp.dps = 120
    snippets = [snippet(fit, dtype) for fit in FITS for dtype in fit.terms]
    OUTPUT.write_text("\n".join(["// Written by tools/fit_polynomials.py.\n", *snippets]), "utf-8")
