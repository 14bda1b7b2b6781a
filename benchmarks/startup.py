"""The time from `import` to a convolution's first output and gradients, in a new interpreter."""

import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.results import Results
from benchmarks.suites import WORKLOADS

_SCRIPT = """
from time import perf_counter
start = perf_counter()
import numpy as np
import autograd_compiler as ac
arrays = [np.ones(shape, np.float32) for shape in {shapes}]
ac.kernel({kernel!r}, target={target!r}).value_and_grad("X", "F")(*arrays)
print(perf_counter() - start)
"""


def measure_startup(target: str, runs: int, results: Results) -> None:
    workload = WORKLOADS["conv2d"]
    shapes = list(workload.shapes(workload.size).values())
    script = _SCRIPT.format(shapes=shapes, kernel=workload.kernel, target=target)
    seconds: dict[str, list[float]] = {"empty cache": [], "full cache": []}
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"XDG_CACHE_HOME": cache}
            for samples in seconds.values():
                command = [sys.executable, "-c", script]
                done = subprocess.run(command, env=environment, stdout=subprocess.PIPE)
                if done.returncode:
                    results.failures.append(f"startup: exit status {done.returncode}")
                    return
                samples.append(float(done.stdout))
    results.startup = {state: median(samples) for state, samples in seconds.items()}
