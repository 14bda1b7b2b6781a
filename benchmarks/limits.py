"""The least time in which this machine could do a workload's arithmetic, or move its bytes."""

import ctypes
import timeit
from functools import partial
from typing import NamedTuple

import numpy as np

from autograd_compiler.target import target_named
from benchmarks.measure import bind_threads
from benchmarks.native import load_library
from benchmarks.suites import WORKLOADS

_ROUNDS = 1_000_000
_BEYOND_CACHES = 512 << 20


class Limits(NamedTuple):
    flops: float  # a second, in float32
    bandwidth: float  # bytes a second, to and from main memory
    least: dict[str, tuple[float, str]]  # by workload: seconds, and "FMA" or "memory"


def measure_limits(names: list[str], target: str) -> Limits:
    """Memory is timed at each workload's own size, since many fit partly in the last cache."""
    bind_threads()
    width = f"-DVECTOR_BYTES={target_named(target).vector_bytes}"
    library = load_library("limits.c", "-march=native", "-ffp-contract=fast", "-fopenmp", width)
    library.multiply_add.restype = ctypes.c_int64
    memory = np.ones(_BEYOND_CACHES // 4, np.float32)

    def copy_seconds(size: int) -> float:
        copy = partial(library.copy, ctypes.c_void_p(memory.ctypes.data), ctypes.c_int64(size))
        return min(min(timeit.repeat(partial(copy, way), number=1, repeat=12)) for way in (0, 1))

    work = partial(library.multiply_add, ctypes.c_int64(_ROUNDS))
    rate = work() / min(timeit.repeat(work, number=1, repeat=50))
    least = {}
    for name in names:
        workload = WORKLOADS[name]
        arithmetic = workload.multiply_adds * np.dtype(workload.dtype).itemsize / 4 / rate
        least[name] = max((arithmetic, "FMA"), (copy_seconds(workload.bytes), "memory"))
    return Limits(2 * rate, _BEYOND_CACHES / copy_seconds(_BEYOND_CACHES), least)
