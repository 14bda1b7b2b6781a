"""Whatever runs under `jax.jit`: JAX's own operations, and our kernels."""

from functools import partial

import jax

from benchmarks.contenders import Job, Step
from benchmarks.contenders.with_numpy import positional
from benchmarks.native import load_library
from benchmarks.peers.jax_forms import FORMS
from benchmarks.peers.shared import Form, Tensor
from benchmarks.workload import LEARNING_RATE, Array

Tensors = dict[str, Tensor]


def form_count(job: Job) -> int:
    return len(FORMS[job.name]) if job.contender == "jax" else 1


def prepare(job: Job, inputs: dict[str, Array], gradient: Array) -> Step:
    workload = job.workload
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    forward, seed = _forward(job), jax.device_put(gradient)
    leaves = [jax.device_put(inputs[name]) for name in workload.wrt]
    rest = {name: jax.device_put(a) for name, a in inputs.items() if name not in workload.wrt}

    def output(leaves: list[Tensor], rest: Tensors) -> Tensor:
        tensors = rest | dict(zip(workload.wrt, leaves, strict=True))
        return forward(*[tensors[name] for name in inputs])

    @jax.jit
    def differentiate(leaves: list[Tensor], rest: Tensors, seed: Tensor) -> list[Tensor]:
        value, backward = jax.vjp(partial(output, rest=rest), leaves)
        return [value, *backward(seed)[0]]

    @partial(jax.jit, donate_argnums=0)
    def descend(leaves: list[Tensor], rest: Tensors) -> list[Tensor]:
        loss, gradients = jax.value_and_grad(output)(leaves, rest)
        return [loss, *[p - LEARNING_RATE * g for p, g in zip(leaves, gradients, strict=True)]]

    def step() -> list[Tensor]:
        results: list[Tensor]
        if workload.trains:
            results = descend(leaves, rest)
            leaves[:] = results[1:]
        else:
            results = differentiate(leaves, rest, seed)
        results[-1].block_until_ready()  # they are all ready together
        return results

    jax.block_until_ready((leaves, rest, seed))
    return step


def _forward(job: Job) -> Form:
    if job.contender == "in-jax":
        return positional(job)
    return _empty_operator() if job.contender == "empty-jax" else FORMS[job.name][job.form]


def _empty_operator() -> Form:
    library = load_library("empty_operator.c", f"-I{jax.ffi.include_dir()}")
    jax.ffi.register_ffi_target("empty", jax.ffi.pycapsule(library.empty))

    def call(x: Tensor) -> Tensor:
        return jax.ffi.ffi_call("empty", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    operator = jax.custom_vjp(call)
    operator.defvjp(lambda x: (call(x), None), lambda _, seed: (call(seed),))
    return operator
