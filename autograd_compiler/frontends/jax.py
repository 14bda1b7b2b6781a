"""A kernel on JAX arrays: one primitive, with rules for jvp, transposition and batching.

JAX gets reverse mode by transposing the jvp. So that this reuses the forward pass, the tangent's
call carries the backward operation as `pullback`, and what that needs as extra operands. Any other
rule may drop both: they only restate the tangent's own inputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autograd_compiler.errors import ArgumentError
from autograd_compiler.frontends import xla
from autograd_compiler.frontends.operation import Operation, Operator, remember, spread
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.runtime import arguments
from autograd_compiler.runtime.plans import Slot

_kernel = Primitive("autograd_kernel")
_kernel.multiple_results = True


def call(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    values, sizes = operator.bind(args, kwargs)
    operation = None
    if all(isinstance(v, jax.Array) and not isinstance(v, jax.core.Tracer) for v in values):
        operation = operator.known.get(_key(values, sizes))
    if operation is None:
        results = _convert_and_bind(operator, values, sizes)
    else:
        results = _eager(*values, operation=operation, pullback=None)
    return results[0] if len(results) == 1 else tuple(results)


def _key(arrays: Sequence[Any], sizes: Mapping[str, int]) -> tuple[Any, ...]:
    return jax.enable_x64.value, *[(array.shape, array.dtype) for array in arrays], *sizes.items()


def _convert_and_bind(operator: Operator, values: Sequence[Any], sizes: Mapping[str, int]) -> Any:
    pairs = list(zip(operator.inputs, values, strict=True))
    reals = [v for t, v in pairs if isinstance(v, jax.Array) and _is_real(v) and not t.integer]
    result_type = jnp.result_type(*reals, float)
    dtype = operator.data_type(result_type.itemsize)
    arrays = [_converted(tensor, value, dtype) for tensor, value in pairs]
    shapes = [array.shape for array in arrays]
    key = _key(arrays, sizes)
    operation = remember(operator.known, key, lambda: operator.operation(shapes, sizes, dtype))
    return [r.astype(result_type) if _is_real(r) else r for r in _bind(operation, arrays)]


def _is_real(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _converted(tensor: Tensor, value: Any, dtype: str) -> jax.Array:
    name = tensor.name
    in_c = arguments.dtype_of(tensor, dtype)
    wanted = jax.dtypes.canonicalize_dtype(in_c)
    if not isinstance(value, jax.Array):
        value = jnp.asarray(arguments.converted(name, arguments.as_array(name, value), wanted))
    if wanted.kind == "i" and not jnp.issubdtype(value.dtype, jnp.integer):
        raise arguments.not_integers(name, value.dtype)
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise arguments.unsupported_type(name, value.dtype)
    if any(map(jax.export.is_symbolic_dim, value.shape)):
        hint = "export the function once for each shape"
        raise ArgumentError(f"`{name}` has the symbolic shape {value.shape}", hint=hint)
    if wanted.kind == "i" and not np.can_cast(value.dtype, wanted):
        if np.can_cast(value.dtype, in_c):  # uint32 without x64: the lowering widens it
            wanted = value.dtype
        elif not isinstance(value, jax.core.Tracer):
            arguments.converted(name, np.asarray(value), in_c)  # raises if an element does not fit
    array: jax.Array = value if value.dtype == wanted else value.astype(wanted)
    return array.reshape(arguments.fitted_shape(tensor, array.shape))


def _bind(operation: Operation, operands: Sequence[Any], pullback: Operation | None = None) -> Any:
    """Under `shard_map`, operands must vary over the same axes. The casts transpose to sums."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    every: frozenset[Any] = frozenset().union(*varying)
    operands = [
        jax.lax.pcast(operand, tuple(sorted(every - own)), to="varying")
        if own != every
        else operand
        for operand, own in zip(operands, varying, strict=True)
    ]
    return _kernel.bind(*operands, operation=operation, pullback=pullback)


def _abstract(*operands: Any, operation: Operation, pullback: Operation | None) -> list[Any]:
    like = operands[0]
    whole = like.sharding.update(spec=jax.P())
    return [
        like.update(
            shape=slot.shape,
            dtype=jax.dtypes.canonicalize_dtype(slot.dtype),
            weak_type=False,
            sharding=whole,
        )
        for slot in operation.output_slots
    ]


@lru_cache(maxsize=1024)
def _jitted(operation: Operation) -> Any:
    return jax.jit(partial(_kernel.bind, operation=operation, pullback=None))


def _eager(*operands: Any, operation: Operation, pullback: Operation | None) -> Any:
    operands = operands[: len(operation.input_slots)]
    try:
        with jax.disable_jit(False):
            results = _jitted(operation)(*operands)
        jax.block_until_ready(results[0])  # so that a fault in the data is raised here
        return results
    except (jax.errors.JaxRuntimeError, ValueError) as fault:
        if (status := xla.status_of(fault)) is None:
            raise
        values = {
            t.name: value for t, value in zip(operation.program.inputs, operands, strict=True)
        }
        raise xla.function_of(operation).failure(status, operation.sizes, values) from None


def _jvp(
    primals: Sequence[Any],
    tangents: Sequence[Any],
    operation: Operation,
    pullback: Operation | None,
) -> tuple[list[Any], list[Any]]:
    primals, count = primals[: len(operation.input_slots)], len(operation.output_slots)
    wrt = tuple(
        position
        for position, tensor in enumerate(operation.program.inputs)
        if not tensor.integer and type(tangents[position]) is not ad.Zero
    )
    placed: list[Any] = [None] * count
    if wrt and operation.real_outputs:
        forward, backward = split = operation.split(wrt)
        if split.passes_wide_integers and not jax.enable_x64.value:  # they would be cut to int32
            forward, backward = operation, operation.gradient(wrt)
        tangent = operation.tangent(wrt)
        results = _bind(forward, primals)
        operands = tangent.operands(primals, [tangents[position] for position in wrt])
        saved = backward.operands([*primals, *results], [])
        moved = _bind(tangent.operation, operands + saved, backward.operation)
        placed = spread(moved, operation.real_outputs, count)
    else:
        results = _bind(operation, primals)
    return results[:count], [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
        for result, tangent in zip(results, placed, strict=False)
    ]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, operation: Operation, pullback: Operation | None
) -> list[Any]:
    count = len(operation.input_slots)
    linear = tuple(at for at in range(count) if ad.is_undefined_primal(operands[at]))
    seeds = [
        None if type(cotangents[position]) is ad.Zero else cotangents[position]
        for position in operation.real_outputs
    ]
    if not linear or all(seed is None for seed in seeds):
        return [None] * len(operands)
    if pullback and linear == tuple(range(count - len(pullback.output_slots), count)):
        backward, values = pullback, [*operands[count:], *seeds]
    else:  # the transpose of a linear map is its gradient, at any point
        at_zero = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in operands]
        gradient = operation.gradient(linear)
        backward, values = gradient.operation, gradient.operands(at_zero, seeds)
    results = _bind(*backward.without_missing_seeds(values, len(seeds), _zeros))
    return spread(results, linear, len(operands))


def _zeros(slot: Slot) -> jax.Array:
    return jnp.zeros(slot.shape, slot.dtype)


def _batch(
    operands: Sequence[Any], axes: Sequence[Any], operation: Operation, pullback: Operation | None
) -> tuple[Any, list[int | None]]:
    operands = list(operands[: len(operation.input_slots)])
    positions = tuple(position for position in range(len(operands)) if axes[position] is not None)
    for position in positions:
        operands[position] = jnp.moveaxis(operands[position], axes[position], 0)
    if positions:
        operation = operation.batched(positions, operands[positions[0]].shape[0])
    return _bind(operation, operands), [0 if positions else None] * len(operation.output_slots)


def _refuse_platform(context: Any, *operands: Any, **parameters: Any) -> Any:
    hint = 'put the arrays there with jax.device_put(x, jax.devices("cpu")[0])'
    raise ArgumentError("kernels run on the CPU only", hint=hint)


_kernel.def_impl(_eager)
_kernel.def_abstract_eval(_abstract)
ad.primitive_jvps[_kernel] = _jvp
ad.primitive_transposes[_kernel] = _transpose
batching.primitive_batchers[_kernel] = _batch
mlir.register_lowering(_kernel, _refuse_platform)
mlir.register_lowering(_kernel, xla.lower, platform="cpu")
