"""A kernel on PyTorch tensors, with its rules for autograd and `torch.func`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import is_not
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
from autograd_compiler.frontends.torch_run import (
    DTYPES,
    PLAIN_TYPES,
    run,
    unsupported_device,
    zeros,
)
from autograd_compiler.ir import expr
from autograd_compiler.runtime import arguments

_transforms_active = torch._C._are_functorch_transforms_active
_unwrap_if_dead = torch._C._functorch.unwrap_if_dead


def call(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if torch._C._is_tracing():  # the trace would take the results for constants
        raise ArgumentError("torch.jit.trace cannot record a kernel", hint="use torch.compile")
    values, sizes = operator.bind(args, kwargs, torch.SymInt)
    try:
        operation = operator.known.get(_key(values, sizes))
    except (TypeError, RuntimeError):  # a symbolic shape has no hash, and a nested tensor no shape
        operation = None
    if operation is None:
        results = _convert_and_apply(operator, values, sizes)
    else:
        results = apply(operation, values)
    return results[0] if len(results) == 1 else tuple(results)


def _key(values: Sequence[Any], sizes: Mapping[str, int]) -> tuple[Any, ...]:
    kinds = [(value.shape, value.dtype) if type(value) in PLAIN_TYPES else None for value in values]
    return (*kinds, *sizes.items()) if sizes else tuple(kinds)


def _convert_and_apply(
    operator: Operator, values: Sequence[Any], sizes: Mapping[str, int]
) -> Sequence[Tensor]:
    """Converts with PyTorch's own operators, so that gradients are converted back."""
    pairs = list(zip(operator.inputs, values, strict=True))
    reals = [
        v for t, v in pairs if isinstance(v, Tensor) and v.is_floating_point() and not t.integer
    ]
    deciding = [value.dtype for value in reals if value.ndim] or [value.dtype for value in reals]
    deciding = [dtype for dtype in deciding if dtype.itemsize > 1]  # float8 promotes to nothing
    result_type = reduce(torch.promote_types, deciding or [torch.get_default_dtype()])
    dtype = operator.data_type(result_type.itemsize)
    tensors = [_converted(tensor, value, dtype) for tensor, value in pairs]

    def find() -> Operation:
        return operator.operation([tensor.shape for tensor in tensors], sizes, dtype)

    key = _key(tensors, sizes)
    extents = [*sizes.values(), *(extent for tensor in tensors for extent in tensor.shape)]
    concrete = None not in key and all(type(extent) is int for extent in extents)
    results = apply(remember(operator.known, key, find) if concrete else find(), tensors)
    return [result.to(result_type) if result.is_floating_point() else result for result in results]


def _converted(tensor: expr.Tensor, value: Any, dtype: str) -> Tensor:
    name, wanted = tensor.name, arguments.dtype_of(tensor, dtype)
    if isinstance(value, float | torch.SymFloat | torch.SymInt):
        number: Any = value
        value = torch.full((), number, dtype=torch.float64 if wanted.kind == "f" else None)
    if not isinstance(value, Tensor):
        array = arguments.converted(name, arguments.as_array(name, value), wanted)
        value = torch.tensor(array, device="cpu")
    if not value.is_cpu:
        raise unsupported_device(name, value)
    if value.is_nested:
        raise ArgumentError(f"`{name}` is a nested tensor", hint=f"pass {name}.to_padded_tensor(0)")
    if value.is_complex() or value.is_quantized:
        raise arguments.unsupported_type(name, value.dtype)
    if wanted.kind == "i" and (value.is_floating_point() or value.dtype == torch.bool):
        raise arguments.not_integers(name, value.dtype)
    if wanted.kind == "i" and value.dtype.itemsize > wanted.itemsize:
        raise ArgumentError(f"`{name}` holds {value.dtype}, but the kernel computes in {wanted}")
    may_wrap = wanted.kind == "i" and value.itemsize == wanted.itemsize and not value.is_signed()
    if may_wrap and type(value) is Tensor and not _transforms_active():
        arguments.converted(name, value.numpy(), wanted)  # raises if an element does not fit
    if value.ndim > len(arguments.fitted_shape(tensor, value.shape)):
        value = value.reshape(())
    converted: Tensor = value.to(DTYPES[wanted])
    return converted


def apply(operation: Operation, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Runs an operation, and records it for whichever kinds of differentiation are going on."""
    needs: tuple[bool, ...] = ()
    if torch.is_grad_enabled():
        tensors = [*map(_unwrap_if_dead, tensors)]  # or their history would be lost
        needs = tuple([tensor.requires_grad for tensor in tensors])
    try:
        if _transforms_active():
            record: Any = _Transformed.apply
        elif True in needs or forward_ad._current_level >= 0:
            record = _record
        else:
            return run(operation, tensors)
        results: Sequence[Tensor] = record(_rule(operation, needs), *tensors)
        return results[: len(operation.output_slots)]
    except RuntimeError:  # looking for wrappers beforehand would slow every call
        if (unwrapped := _apply_unwrapped(operation, tensors)) is None:
            raise
        return unwrapped


def _apply_unwrapped(operation: Operation, tensors: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """For wrappers that have no memory: those that outlive a transform, as `torch.func.vjp` leaves
    them, and the batches that autograd makes for `vectorize=True` and `is_grads_batched=True`."""
    alive = [*map(_unwrap_if_dead, tensors)]
    if any(map(is_not, alive, tensors)):
        return apply(operation, alive)
    torch._C._vmapmode_increment_nesting()
    for level in range(torch._C._vmapmode_decrement_nesting(), 0, -1):
        stacks = [torch._remove_batch_dim(tensor, level, 0, 0) for tensor in tensors]
        if positions := _positions([len(stack) > 0 for stack in stacks]):
            operands = [
                stack if len(stack) else t for stack, t in zip(stacks, tensors, strict=True)
            ]
            results = apply(operation.batched(positions, len(stacks[positions[0]])), operands)
            return [torch._add_batch_dim(result, 0, level) for result in results]
    return None


class _Rule:
    """How to differentiate an operation whose inputs need gradients as `needs` says.

    `forward` runs in its place, and also returns what `backward` should not compute again. Those
    values are ordinary differentiable outputs, so second derivatives flow through them.
    """

    def __init__(self, operation: Operation, needs: tuple[bool, ...]) -> None:
        self.operation, self.needs, self.wrt = operation, needs, _positions(needs)
        self.forward, self.backward = operation, None
        reads: Positions = ()
        if self.wrt and operation.real_outputs:
            self.forward, self.backward = operation.split(self.wrt)
            reads = self.backward.reads
        # Positions among the inputs and results. If a saved value gets a gradient, or a transform
        # wants other gradients than these, `gradient` stands in for `backward` and needs any input.
        self.all_kept = tuple(dict.fromkeys((*reads, *range(len(operation.input_slots)))))
        saves = len(self.forward.output_slots) > len(operation.output_slots)
        self.kept = self.all_kept if saves else reads

    def save(
        self, ctx: Any, tensors: Sequence[Tensor], results: Sequence[Tensor], any_transform: bool
    ) -> None:
        known, kept = (*tensors, *results), self.all_kept if any_transform else self.kept
        ctx.rule, ctx.kept = self, kept
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(known.__getitem__, kept))
        if any_transform:
            ctx.save_for_forward(*tensors)


_rule = lru_cache(maxsize=4096)(_Rule)


def _positions(flags: Sequence[bool]) -> Positions:
    return tuple(position for position, flag in enumerate(flags) if flag)


def _backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    rule, needs = ctx.rule, ctx.needs_input_grad[1:]
    seeded = rule.operation
    for gradient in gradients[len(seeded.output_slots) :]:
        if gradient is not None:
            seeded = rule.forward
    if seeded is rule.operation and needs == rule.needs:
        wrt, derivative = rule.wrt, rule.backward
        operands = [*ctx.saved_tensors[: len(derivative.reads)]]
    else:
        wrt = _positions(needs)
        derivative = seeded.gradient(wrt)
        operands = derivative.operands(dict(zip(ctx.kept, ctx.saved_tensors, strict=True)), ())
    operation, whole = derivative.operation, True
    for position in seeded.real_outputs:
        operands.append(gradients[position])
        whole &= gradients[position] is not None
    if not whole:
        count = len(seeded.real_outputs)
        operation, operands = operation.without_missing_seeds(operands, count, zeros)
    return None, *spread(apply(operation, operands), wrt, len(needs))


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
    operation = ctx.rule.forward
    given = {position: tangent for position, tangent in enumerate(tangents) if tangent is not None}
    results: Sequence[Tensor] = ()
    if operation.real_outputs:
        derivative = operation.tangent(tuple(given))
        operands = derivative.operands(ctx.saved_tensors, [*given.values()])
        results = apply(derivative.operation, operands)
    return tuple(spread(results, operation.real_outputs, len(operation.output_slots)))


class _Recorded(torch.autograd.Function):
    """For plain autograd. The style that `torch.func` demands costs several microseconds more."""

    @staticmethod
    def forward(ctx: Any, rule: _Rule, *tensors: Tensor) -> Any:
        results = run(rule.forward, tensors)
        rule.save(ctx, tensors, results, forward_ad._current_level >= 0)
        return tuple(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


# The C half of `apply`. Its Python half looks for transforms and wrappers, as ours has.
_record = super(torch.autograd.Function, _Recorded).apply


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(rule: _Rule, *tensors: Tensor) -> Any:
        return tuple(run(rule.forward, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        inputs[0].save(ctx, inputs[1:], output, any_transform=True)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> Any:
        rule, *tensors = inputs
        axes = {position: axis for position, axis in enumerate(in_dims[1:]) if axis is not None}
        for position, axis in axes.items():
            tensors[position] = tensors[position].movedim(axis, 0)
        results = apply(rule.forward.batched(tuple(axes), info.batch_size), tensors)
        return tuple(results), (0,) * len(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


# A traced graph holds the bare operator, and may be differentiated later.
torch_run.LIBRARY.impl(
    "run", lambda *args: list(apply(torch_run.operation_of(*args), args[1])), "Autograd"
)
