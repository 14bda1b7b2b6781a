"""A kernel on PyTorch tensors, with its rules for autograd and `torch.func`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autograd_compiler.errors import ArgumentError
from autograd_compiler.frontends import torch_run
from autograd_compiler.frontends.operation import (
    Operation,
    Operator,
    Positions,
    remember,
    spread,
)
from autograd_compiler.frontends.torch_run import DTYPES, PLAIN_TYPES, run, unsupported_device
from autograd_compiler.ir import expr
from autograd_compiler.runtime import arguments

_transforms_active = torch._C._are_functorch_transforms_active


def call(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    values, sizes = operator.bind(args, kwargs)
    operation = operator.known.get(_key(values, sizes))
    if operation is None:
        results = _convert_and_apply(operator, values, sizes)
    else:
        results = apply(operation, values)
    return results[0] if len(results) == 1 else tuple(results)


def _key(values: Sequence[Any], sizes: Mapping[str, int]) -> tuple[Any, ...]:
    kinds = [(value.shape, value.dtype) if type(value) in PLAIN_TYPES else None for value in values]
    return *kinds, *sizes.items()


def _convert_and_apply(
    operator: Operator, values: Sequence[Any], sizes: Mapping[str, int]
) -> Sequence[Tensor]:
    """Converts with PyTorch's own operators, so that gradients are converted back."""
    pairs = list(zip(operator.inputs, values, strict=True))
    reals = [
        v for t, v in pairs if isinstance(v, Tensor) and v.is_floating_point() and not t.integer
    ]
    deciding = [value.dtype for value in reals if value.ndim] or [value.dtype for value in reals]
    result_type = reduce(torch.promote_types, deciding or [torch.get_default_dtype()])
    dtype = operator.data_type(result_type.itemsize)
    tensors = [_converted(tensor, value, dtype) for tensor, value in pairs]

    def find() -> Operation:
        return operator.operation([tensor.shape for tensor in tensors], sizes, dtype)

    key = _key(tensors, sizes)
    results = apply(find() if None in key else remember(operator.known, key, find), tensors)
    return [result.to(result_type) if result.is_floating_point() else result for result in results]


def _converted(tensor: expr.Tensor, value: Any, dtype: str) -> Tensor:
    name, wanted = tensor.name, arguments.dtype_of(tensor, dtype)
    if isinstance(value, float | torch.SymFloat | torch.SymInt):
        value = torch.full((), value, dtype=torch.float64 if wanted.kind == "f" else None)
    if not isinstance(value, Tensor):
        array = arguments.converted(name, arguments.as_array(name, value), wanted)
        value = torch.tensor(array, device="cpu")
    if not value.is_cpu:
        raise unsupported_device(name, value)
    if value.is_complex() or value.is_quantized:
        raise arguments.unsupported_type(name, value.dtype)
    if wanted.kind == "i" and (value.is_floating_point() or value.dtype == torch.bool):
        raise arguments.not_integers(name, value.dtype)
    if wanted.kind == "i" and value.dtype.itemsize > wanted.itemsize:
        raise ArgumentError(f"`{name}` holds {value.dtype}, but the kernel computes in {wanted}")
    if value.ndim > len(arguments.fitted_shape(tensor, value.shape)):
        value = value.reshape(())
    converted: Tensor = value.to(DTYPES[wanted])
    return converted


def apply(operation: Operation, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Runs an operation, and records it for whichever kinds of differentiation are going on."""
    wrt: Positions = ()
    if torch.is_grad_enabled() and operation.real_outputs:
        wrt = tuple([position for position, tensor in enumerate(tensors) if tensor.requires_grad])
    if _transforms_active():
        results = _Transformed.apply(operation, wrt, *tensors)  # type: ignore[no-untyped-call]
    elif wrt or forward_ad._current_level >= 0:
        results = _Recorded.apply(operation, wrt, *tensors)  # type: ignore[no-untyped-call]
    else:
        return run(operation, tensors)
    outputs: Sequence[Tensor] = results[: len(operation.output_slots)]
    return outputs


def _running(operation: Operation, wrt: Positions) -> Operation:
    """What runs in an operation's place: it also returns what the backward pass will need.

    Those values are ordinary differentiable outputs, so second derivatives flow through them.
    """
    return operation.split(wrt).forward if wrt else operation


def _save(
    ctx: Any,
    operation: Operation,
    wrt: Positions,
    tensors: Sequence[Tensor],
    results: Sequence[Tensor],
    any_transform: bool,
) -> None:
    known = (*tensors, *results)
    kept = operation.split(wrt).backward.reads if wrt else ()
    if any_transform or len(results) > len(operation.output_slots):
        kept = tuple(dict.fromkeys((*range(len(tensors)), *kept)))  # `gradient` may be needed
    ctx.rule = operation, wrt, kept
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*[known[position] for position in kept])
    if any_transform:
        ctx.save_for_forward(*tensors)


def _backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    operation, wrt, kept = ctx.rule
    needs = ctx.needs_input_grad
    needed = tuple([position for position, need in enumerate(needs[2:]) if need])
    only_own = all([gradient is None for gradient in gradients[len(operation.output_slots) :]])
    if only_own and needed == wrt:
        seeded, derivative = operation, operation.split(wrt).backward
    else:
        seeded = operation if only_own else _running(operation, wrt)
        derivative = seeded.gradient(needed)
    seeds = [gradients[position] for position in seeded.real_outputs]
    for at, position in enumerate(seeded.real_outputs):
        if seeds[at] is None:
            slot = seeded.output_slots[position]
            seeds[at] = torch.zeros(slot.shape, dtype=DTYPES[slot.dtype], device="cpu")
    known: Any = dict(zip(kept, ctx.saved_tensors, strict=True))
    results = apply(derivative.operation, derivative.operands(known, seeds))
    return None, None, *spread(results, needed, len(needs) - 2)


def _jvp(ctx: Any, _operation: None, _wrt: None, *tangents: Tensor | None) -> tuple[Any, ...]:
    operation = _running(*ctx.rule[:2])
    given = {position: tangent for position, tangent in enumerate(tangents) if tangent is not None}
    results: Sequence[Tensor] = ()
    if operation.real_outputs:
        derivative = operation.tangent(tuple(given))
        inputs = ctx.saved_tensors
        results = apply(derivative.operation, derivative.operands(inputs, [*given.values()]))
    return tuple(spread(results, operation.real_outputs, len(operation.output_slots)))


class _Recorded(torch.autograd.Function):
    """For plain autograd. The style that `torch.func` demands costs several microseconds more."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, wrt: Positions, *tensors: Tensor) -> Any:
        results = run(_running(operation, wrt), tensors)
        _save(ctx, operation, wrt, tensors, results, forward_ad._current_level >= 0)
        return tuple(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, wrt: Positions, *tensors: Tensor) -> Any:
        return tuple(run(_running(operation, wrt), tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        operation, wrt, *tensors = inputs
        _save(ctx, operation, wrt, tensors, output, any_transform=True)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> Any:
        operation, wrt, *tensors = inputs
        axes = {position: axis for position, axis in enumerate(in_dims[2:]) if axis is not None}
        for position, axis in axes.items():
            tensors[position] = tensors[position].movedim(axis, 0)
        results = apply(_running(operation, wrt).batched(tuple(axes), info.batch_size), tensors)
        return tuple(results), (0,) * len(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


# A traced graph holds the bare operator, and may be differentiated later.
torch_run.LIBRARY.impl(  # type: ignore[no-untyped-call]
    "run", lambda *args: list(apply(torch_run.operation_of(*args), args[1])), "Autograd"
)
