"""Every workload, by suite. Nothing here imports a framework: see `peers/` for their spellings."""

from benchmarks.suites import algebra, models, operators, overhead, untuned

SUITES = {
    "operators": operators.WORKLOADS,
    "untuned": untuned.WORKLOADS,
    "models": models.WORKLOADS,
    "algebra": algebra.WORKLOADS,
    "overhead": overhead.WORKLOADS,
}
WORKLOADS = {workload.name: workload for suite in SUITES.values() for workload in suite}
