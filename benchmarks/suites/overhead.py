"""The cost of a call: a kernel with almost no work, beside a custom operator that does nothing."""

from dataclasses import replace

from benchmarks.workload import Workload

_CALL = Workload("call", "overhead", "Y[i] = 2 * X[i];", 16, lambda n: dict.fromkeys("XY", (n,)))
WORKLOADS = [replace(_CALL, frozen=("X",)), replace(_CALL, name="call_and_backward")]
