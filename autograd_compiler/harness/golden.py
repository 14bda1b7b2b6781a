"""Golden values for one draw of the inputs, and how far from them a right kernel may be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autograd_compiler.harness.reference.rounding import MARGIN, Array, Rounding, spread
from autograd_compiler.harness.reference.run import Run
from autograd_compiler.ir.program import Program

NUMPY_TYPES: dict[str, type] = {"float": np.float32, "double": np.float64, "int": np.int32}
# The golden values are doubles too, so there the noise has to stand clear of their own rounding.
_EPSILON = {"float": 2.0**-24, "double": 2.0**-50, "int": 0.0}
UNDERFLOW = {"float": 1e-36, "double": 1e-300, "int": 0.0}
_MOST_SAMPLES = 8
_SMALL = 1 << 14  # elements, under which a second sample costs next to nothing


@dataclass(frozen=True)
class Miss:
    """The element that is furthest outside its tolerance."""

    result: int
    element: tuple[int, ...]
    got: float
    expected: float
    tolerance: float
    wrong: int  # how many of that result's elements are outside theirs
    size: int

    def describe(self, names: Sequence[str]) -> str:
        return (
            f"{element_name(names[self.result], self.element)}: got {self.got:.9g}, expected "
            f"{self.expected:.9g} ± {self.tolerance:.2g} ({self.wrong} of {self.size} wrong)"
        )


class Golden:
    """The results are the outputs, or the gradients for `wrt` if it is given, or both."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array],
        dtype: str,
        seeds: Mapping[str, Array] | None = None,
        wrt: Sequence[str] = (),
        with_value: bool = False,
    ) -> None:
        self._program, self._sizes, self._inputs, self._dtype = program, sizes, inputs, dtype
        self._seeds, self._wrt, self._with_value = seeds or {}, wrt, with_value or not wrt
        self._samples = 0
        self.near_kink = False
        self.undefined: dict[str, Array] = {}  # the outputs that have a NaN
        results = self._run()
        self.values = [samples[0, ...].copy() for samples in results]
        self.tolerances = [self._tolerance(samples) for samples in results]

    def miss(self, results: Sequence[Array | None]) -> Miss | None:
        """What is worst in the results (None skips one), unless all are within tolerance.

        An element's tolerance is set by the widest of eight noisy runs. Most right results are
        inside after the first, so the others are run only as needed.
        """
        while (worst := self._worst(results)) and self._samples < _MOST_SAMPLES:
            for tolerance, samples in zip(self.tolerances, self._run(), strict=True):
                np.maximum(tolerance, self._tolerance(samples), out=tolerance)
        return worst

    def _run(self) -> list[Array]:
        small = sum(array.size for array in self._inputs.values()) < _SMALL
        count = 0 if self._dtype == "int" else 2 if small else 1
        rounding = Rounding(_EPSILON[self._dtype], count, seed=self._samples)
        self._samples += count or _MOST_SAMPLES
        run = Run(self._program, self._inputs, self._sizes, rounding, self._dtype == "int")
        self.near_kink |= run.near_kink
        outputs = run.outputs()
        self.undefined = {name: y[0, ...] for name, y in outputs.items() if np.isnan(y[0]).any()}
        gradients = run.gradients(self._seeds, self._wrt) if self._wrt else {}
        return [
            *(outputs.values() if self._with_value else ()),
            *map(gradients.__getitem__, self._wrt),
        ]

    def _tolerance(self, samples: Array) -> Array:
        with np.errstate(all="ignore"):
            noise = np.fmax(spread(samples), _EPSILON[self._dtype] * np.abs(samples[:1]))
            return np.array(np.nan_to_num(MARGIN * noise[0], posinf=0.0) + UNDERFLOW[self._dtype])

    def _worst(self, results: Sequence[Array | None]) -> Miss | None:
        misses = []
        for n, (got, expected) in enumerate(zip(results, self.values, strict=True)):
            if got is None:
                continue
            assert got.shape == expected.shape, (got.shape, expected.shape)
            with np.errstate(all="ignore"):
                errors = np.abs(got - expected)
                wrong = ~((errors <= self.tolerances[n]) | (got == expected))
                if wrong.any():
                    excess = (
                        np.nan_to_num(errors / (self.tolerances[n] + 1e-300), nan=np.inf) * wrong
                    )
                    at = tuple(map(int, np.unravel_index(np.nanargmax(excess), got.shape)))
                    numbers = (float(array[at]) for array in (got, expected, self.tolerances[n]))
                    got_at, expected_at, tolerance = numbers
                    miss = Miss(n, at, got_at, expected_at, tolerance, int(wrong.sum()), got.size)
                    misses.append((excess[at], miss))
        return max(misses, key=lambda pair: pair[0])[1] if misses else None


def element_name(tensor: str, element: Sequence[int]) -> str:
    return f"{tensor}[{', '.join(map(str, element))}]" if len(element) else tensor
