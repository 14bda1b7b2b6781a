"""Checks results across processes without passing whole arrays between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workload import Array

TOLERANCE = 2e-3  # of the typical size of a sum
_SUMS = 4093  # a prime, so that no layout's stride lines up with it


class Summary(NamedTuple):
    shape: tuple[int, ...]
    sums: Array


def summarise(result: Any) -> Summary:
    """Sums of every element, each with a weight that depends on its place, so that one wrong or
    misplaced element shows."""
    array = np.asarray(result)
    flat, sums = array.reshape(-1), np.zeros(min(array.size, _SUMS))
    starts = range(0, flat.size, _SUMS)
    weights = np.random.default_rng(0).uniform(1, 2, len(starts))
    for start, weight in zip(starts, weights, strict=True):
        run = flat[start : start + _SUMS]
        sums[: run.size] += (-1) ** start * weight * run
    return Summary(array.shape, sums)


def difference(got: Sequence[Summary], expected: Sequence[Summary]) -> str | None:
    """What is wrong, if anything."""
    shapes, expected_shapes = ([result.shape for result in side] for side in (got, expected))
    if shapes != expected_shapes:
        return f"the results have shapes {shapes}, not {expected_shapes}"
    for place, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        error, typical = abs(ours.sums - theirs.sums).max(), np.sqrt(np.mean(theirs.sums**2))
        if not error <= TOLERANCE * typical:
            return f"result {place} is off by {error:.2g}, where values are about {typical:.2g}"
    return None
