"""Runs each job in a process of its own, forked from one that has only imported its framework.

So no job pays for an import, and none meets another's threads, buffers or compiled code.
"""

import multiprocessing
import os
import re
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from types import ModuleType
from typing import NamedTuple, TypeVar

import psutil

from benchmarks.contenders import CONTENDERS, Job, Step
from benchmarks.values import Summary, summarise

T = TypeVar("T")

_PATIENCE_SECONDS = 300
_LEAST_SAMPLES = 3
_DISTURBING_CORES = 0.2
_LEAST_SAMPLE_SECONDS = 2e-4  # quicker steps are timed in batches


class Timing(NamedTuple):
    seconds: float
    first_seconds: float  # from nothing to the first results, with whatever is cached on disk
    memory: int  # peak growth in bytes, beyond the imports and the inputs
    form: int
    disturbed: bool  # whether other programs were using the cores


class Hosts:
    """The processes that jobs are forked from, one for each framework."""

    def __init__(self) -> None:
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def form_count(self, job: Job) -> int:
        return self._pool(job).submit(_form_count, job).result()

    def measure(self, job: Job) -> tuple[Timing, list[Summary]]:
        return self._pool(job).submit(_measure_in_fork, job).result()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    def _pool(self, job: Job) -> ProcessPoolExecutor:
        module = CONTENDERS[job.contender].module
        if module not in self._pools:
            # XLA's threads would inherit the one core of a bound thread.
            start = None if module == "with_jax" else bind_threads
            self._pools[module] = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), start
            )
        return self._pools[module]


def bind_threads() -> None:
    """Linux can leave two OpenMP threads spinning on one core, and each barrier then takes 8 ms."""
    os.environ["OMP_PROC_BIND"] = "true"


def in_new_process(start_method: str, function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        return pool.submit(function, *arguments).result()


def _module(job: Job) -> ModuleType:
    return import_module(f"benchmarks.contenders.{CONTENDERS[job.contender].module}")


def _form_count(job: Job) -> int:
    return int(_module(job).form_count(job))


def _measure_in_fork(job: Job) -> tuple[Timing, list[Summary]]:
    _module(job)
    return in_new_process("fork", _measure, job)


def _measure(job: Job) -> tuple[Timing, list[Summary]]:
    signal.alarm(_PATIENCE_SECONDS)
    try:
        return _run(job)
    except Exception as fault:  # as text, since not every framework's exceptions can be pickled
        raise RuntimeError(f"{type(fault).__name__}: {fault}") from fault


def _run(job: Job) -> tuple[Timing, list[Summary]]:
    workload = job.workload
    inputs, gradient = workload.data(CONTENDERS[job.contender].scale)
    start = perf_counter()
    step = _module(job).prepare(job, inputs, gradient)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    memory_before = _peak_memory()
    results = step()
    first_seconds = perf_counter() - start

    summaries = [summarise(result) for result in results]
    del results
    if workload.trains:  # a wrong gradient shows in the change, which is small beside a parameter
        for name, summary in zip(workload.wrt, summaries[1:], strict=True):
            summary.sums[:] -= summarise(inputs[name]).sums
    start, others_before = perf_counter(), _others_seconds()
    seconds = median_seconds(step, job.window) if job.window else first_seconds
    disturbed = _others_seconds() - others_before > _DISTURBING_CORES * (perf_counter() - start)
    memory = _peak_memory() - memory_before
    return Timing(seconds, first_seconds, memory, job.form, disturbed), summaries


def median_seconds(step: Step, window: float) -> float:
    """Warms up for a third of the window. A step's results are freed within its time."""
    calls, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < window / 3:
        step()
        calls += 1
    batch = range(int(_LEAST_SAMPLE_SECONDS * calls / elapsed) + 1)
    samples: list[float] = []
    end = perf_counter() + window
    while (start := perf_counter()) < end or len(samples) < _LEAST_SAMPLES:
        for _ in batch:
            step()
        samples.append((perf_counter() - start) / len(batch))
    return median(samples)


def _others_seconds() -> float:
    """A clock that runs for each core that is neither idle nor working for this process."""
    busy = sum(perf_counter() - core.idle - core.iowait for core in psutil.cpu_times(percpu=True))
    return float(busy) - process_time()


def _peak_memory() -> int:
    """Less the pages of libraries, which a forked process maps again as it touches them."""
    kilobytes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return 1024 * (int(kilobytes["VmHWM"]) - int(kilobytes["RssFile"]))
