"""This compiler, called with NumPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import autograd_compiler as ac
from autograd_compiler.options import Options
from autograd_compiler.runtime.function import compile_function
from autograd_compiler.target import target_named
from autograd_compiler.training import Parameters, Trainer, sgd
from benchmarks.contenders import Job, Step
from benchmarks.workload import LEARNING_RATE, Array


def form_count(job: Job) -> int:
    return 1


def positional(job: Job) -> Callable[..., Any]:
    """The workload's kernel, taking its inputs in the order that the peers' forms do."""
    kernel = ac.kernel(job.workload.kernel, target=job.target)
    if kernel.inputs == job.workload.inputs:
        return kernel
    order = [job.workload.inputs.index(name) for name in kernel.inputs]
    return lambda *inputs: kernel(*[inputs[place] for place in order])


def prepare(job: Job, inputs: dict[str, Array], gradient: Array) -> Step:
    workload = job.workload
    kernel = ac.kernel(workload.kernel, target=job.target)
    if workload.trains:
        return _training_step(job, kernel, inputs)

    if not workload.wrt:
        forward = partial(kernel, *(inputs[name] for name in kernel.inputs))
        return lambda: (forward(),)

    def arguments(inputs: dict[str, Array], gradient: Array) -> list[Array]:
        return [*(inputs[name] for name in kernel.inputs), gradient]

    step: Callable[..., Any] = kernel.value_and_grad(*workload.wrt)
    if job.contender == "changing-size":
        step(*arguments(*workload.data(scale=2)))
    elif job.contender == "run-time-sizes":
        step = _with_open_sizes(job, kernel.value_and_grad(*workload.wrt))
    return partial(step, *arguments(inputs, gradient))


def _with_open_sizes(job: Job, kernel: ac.Kernel) -> Callable[..., Any]:
    """The code that `build` writes for a case that binds no size."""
    dtype = "float" if job.workload.dtype == "float32" else "double"
    return compile_function(kernel.program, Options(dtype, target_named(job.target)))


def _training_step(job: Job, loss: ac.Kernel, inputs: dict[str, Array]) -> Step:
    parameters = Parameters({name: inputs[name] for name in job.workload.wrt})
    trainer = Trainer(loss, parameters, sgd(LEARNING_RATE))
    batch = {name: array for name, array in inputs.items() if name not in parameters}
    arrays = tuple(parameters.values())
    return lambda: (trainer.step(**batch), *arrays)
