"""Lowers an operation to an XLA custom call, which `c/xla.c` serves without Python."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from autograd_compiler.frontends.operation import Operation
from autograd_compiler.runtime import native
from autograd_compiler.runtime.function import Function, anonymous, generated_source
from autograd_compiler.runtime.plans import OutOfMemoryError, Slot
from autograd_compiler.runtime.toolchain import open_library, shared_library
from autograd_compiler.runtime.variants import Variants

_TARGET = "autograd_compiler"
_FAILURES = (  # by status
    "",
    "a kernel's sizes do not meet its requirements",
    "a kernel's subscript is out of range: check the indices in the data",
    "a kernel divided an integer by zero",
    "there is no memory for a kernel's workspace",
)
_C_FAILURES = (ctypes.c_char_p * len(_FAILURES))(*map(str.encode, _FAILURES))


def lower(context: Any, *operands: Any, operation: Operation, pullback: Operation | None) -> Any:
    """Kernels index with int64, which JAX's own types leave out unless x64 is enabled."""
    inputs = _retyped(context.avals_in, operation.input_slots)
    outputs = _retyped(context.avals_out, operation.output_slots)
    results = jax.ffi.ffi_lowering(_TARGET)(
        context.replace(avals_in=inputs, avals_out=outputs),
        *map(_converted, operands, inputs),
        plan=np.int64(_register(operation)),
    )
    return list(map(_converted, results, context.avals_out))


def function_of(operation: Operation) -> Function:
    with native.compiling:
        return _compiled(operation.variants, operation.dtype)


@lru_cache(maxsize=4096)
def _compiled(variants: Variants, dtype: str) -> Function:
    """As for any other caller, but running on XLA's threads."""
    program, options = anonymous(variants.program), variants.options(dtype)
    threads = native.c_source("xla_threads.h")
    function = Function(
        program, dtype, (options, threads), lambda: generated_source(program, options) + threads
    )
    hook = ctypes.c_void_p.in_dll(function.library, "ac_threads")
    hook.value = native.address_of(_handler().ac_xla_threads)
    return function


def status_of(fault: Exception) -> int | None:
    """The kernel's status, if that is what XLA reports."""
    return next((n for n, text in enumerate(_FAILURES) if text and text in str(fault)), None)


def _retyped(abstract_values: Sequence[Any], slots: Sequence[Slot]) -> list[Any]:
    pairs = zip(abstract_values, slots, strict=False)
    return [value.update(dtype=slot.dtype) for value, slot in pairs]


def _converted(value: Any, like: Any) -> Any:
    wanted = ir.RankedTensorType.get(like.shape, mlir.dtype_to_ir_type(like.dtype))
    return value if value.type == wanted else stablehlo.convert(wanted, value)


def _register(operation: Operation) -> int:
    identity = ascii((operation.variants.digest, operation.sizes, operation.dtype))
    key = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8], signed=True)
    plan = function_of(operation).plan(operation.sizes, operation.input_slots)
    run = native.library().ac_run_into_foreign
    register = _handler().ac_register
    if not register(ctypes.c_int64(key), run, _C_FAILURES, plan, ctypes.c_size_t(len(plan))):
        raise OutOfMemoryError("there is no memory to register a kernel with XLA")
    return key


@cache
def _handler() -> ctypes.CDLL:
    flags = ("-O1", f"-I{jax.ffi.include_dir()}", f"-DJAX_VERSION={jax.__version__}")
    with shared_library(native.c_source("xla_threads.h", "xla.c"), flags=flags) as path:
        library = open_library(path, ctypes.PyDLL)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.ac_handler), platform="cpu")
    return library
