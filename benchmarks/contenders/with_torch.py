"""Whatever runs through PyTorch's autograd: eager, torch.compile, and our kernels."""

from functools import cache

import torch

from benchmarks.contenders import Job, Step
from benchmarks.contenders.with_numpy import positional
from benchmarks.peers.shared import Form, Tensor
from benchmarks.peers.torch_forms import FORMS
from benchmarks.workload import LEARNING_RATE, Array


@cache
def _start_compiler() -> None:
    """Its first use spends seconds on imports. After this, jobs forked from here have them."""
    torch.compile(lambda x: x * x)(torch.ones(1, requires_grad=True))


def form_count(job: Job) -> int:
    if job.contender == "compile":
        _start_compiler()
    return len(FORMS[job.name]) if job.contender in ("eager", "compile") else 1


def prepare(job: Job, inputs: dict[str, Array], gradient: Array) -> Step:
    def tensor(array: Array) -> Tensor:
        wide = job.contender == "reference" and array.dtype.kind == "f"
        return torch.tensor(array, dtype=torch.float64 if wide else None)

    wrt = job.workload.wrt
    tensors = {name: tensor(array).requires_grad_(name in wrt) for name, array in inputs.items()}
    arguments, leaves = list(tensors.values()), [tensors[name] for name in wrt]
    forward, seed = _forward(job), tensor(gradient)

    def differentiate() -> list[Tensor]:
        output = forward(*arguments)
        gradients = torch.autograd.grad(output, leaves, seed)
        return [output.detach(), *[g.contiguous() for g in gradients]]

    parameters = [leaf.detach() for leaf in leaves]

    def train() -> list[Tensor]:
        loss = forward(*arguments)
        torch._foreach_add_(parameters, torch.autograd.grad(loss, leaves), alpha=-LEARNING_RATE)
        return [loss.detach(), *parameters]

    if not wrt:
        return lambda: [forward(*arguments)]
    return train if job.workload.trains else differentiate


def _forward(job: Job) -> Form:
    if job.contender == "in-torch":
        return positional(job)
    if job.contender == "empty-torch":
        return _empty_operator()
    form = FORMS[job.name][job.form]

    def contiguous(*inputs: Tensor) -> Tensor:
        return form(*inputs).contiguous()

    return torch.compile(contiguous) if job.contender == "compile" else contiguous


def _empty_operator() -> Form:
    torch.library.define("benchmarks::empty", "(Tensor x) -> Tensor")
    torch.library.impl("benchmarks::empty", "cpu", lambda x: torch.empty_like(x))
    operator: Form = torch.ops.benchmarks.empty.default
    torch.library.register_autograd("benchmarks::empty", lambda context, seed: operator(seed))
    return operator
