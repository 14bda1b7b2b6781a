"""Who is timed. Each module here has `form_count(job)`, which is called before a job's process is
forked, and `prepare(job, inputs, gradient) -> Step`, which is called in it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.suites import WORKLOADS
from benchmarks.workload import Workload

# Gives the output and each gradient or, when training, the loss and each parameter.
Step = Callable[[], Sequence[Any]]


class Contender(NamedTuple):
    module: str
    title: str
    rivals: tuple[str, ...] = ()  # the peers that one of ours is held against
    scale: int = 1


PEERS = ("eager", "compile", "jax")
CONTENDERS = {
    "reference": Contender("with_torch", "PyTorch in float64"),
    "eager": Contender("with_torch", "PyTorch"),
    "compile": Contender("with_torch", "torch.compile"),
    "jax": Contender("with_jax", "JAX"),
    "empty-torch": Contender("with_torch", "an empty PyTorch operator"),
    "empty-jax": Contender("with_jax", "an empty JAX operator"),
    "ours": Contender("with_numpy", "ours", PEERS),
    "in-torch": Contender("with_torch", "ours in PyTorch", ("eager", "compile")),
    "in-jax": Contender("with_jax", "ours in JAX", ("jax",)),
    "run-time-sizes": Contender("with_numpy", "ours, all sizes at run time", PEERS),
    "changing-size": Contender("with_numpy", "ours, after another size", PEERS),
    "10x": Contender("with_numpy", "ours at 10x the size", scale=10),
}


class Job(NamedTuple):
    name: str
    contender: str
    target: str
    window: float  # seconds to time for
    form: int = 0

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]
