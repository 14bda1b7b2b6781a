"""Runs an operation on PyTorch tensors, below autograd.

Ordinary tensors go straight to the C. When something is tracing or watching, the call goes through
the operator `autograd_compiler::run` instead, so that it is seen.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograd_compiler.errors import ArgumentError
from autograd_compiler.frontends.operation import Operation, Operator, remember
from autograd_compiler.runtime import native
from autograd_compiler.runtime.arguments import signature_of
from autograd_compiler.runtime.plans import Slot

DTYPES: dict[np.dtype[Any], torch.dtype] = {
    np.dtype(name): getattr(torch, name) for name in ("float32", "float64", "int32", "int64")
}
PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))

LIBRARY = torch.library.Library("autograd_compiler", "DEF")
LIBRARY.define("run(str program, Tensor[] inputs, SymInt[] sizes, str dtype) -> Tensor[]")
# By digest. A compiled graph may outlive the kernel that it was traced from.
_traced: dict[str, Operator] = {}


def run(operation: Operation, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not torch._C._len_torch_dispatch_stack() and PLAIN_TYPES.issuperset(map(type, tensors)):
        return _runner(operation)(tensors)
    variants = operation.variants
    if variants.digest not in _traced:
        _traced[variants.digest] = Operator(variants, signature_of(variants.program))
    with torch._C._AutoDispatchBelowAutograd():
        results: list[Tensor] = torch.ops.autograd_compiler.run(
            variants.digest, list(tensors), list(operation.sizes.values()), operation.dtype
        )
    return results


def zeros(slot: Slot) -> Tensor:
    return torch.zeros(slot.shape, dtype=DTYPES[slot.dtype], device="cpu")


def unsupported_device(name: str, tensor: Tensor) -> ArgumentError:
    message = f"`{name}` is on the device {tensor.device}, and kernels run on the CPU only"
    return ArgumentError(message, hint=f"pass {name}.cpu()")


class _Runner:
    """All that a call needs, looked up once."""

    def __init__(self, operation: Operation) -> None:
        self.operation, self.function = operation, operation.variants.function(operation.dtype)
        self.plan = self.function.plan(operation.sizes, operation.input_slots)
        self.dispatch = native.dispatcher()
        self.keywords = (None,) * (len(operation.input_slots) + 1)
        self.input_bytes = [slot.bytes for slot in operation.input_slots]
        self.set_threads = getattr(self.function.library, "omp_set_num_threads", None)

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        addresses = [
            t.data_ptr()
            if t.is_cpu and t.is_contiguous() and not t.is_neg() and t.nbytes == n
            else 0
            for t, n in zip(tensors, self.input_bytes)  # noqa: B905 (a keyword costs 0.3 us)
        ]
        if 0 in addresses:
            tensors = [self._dense(position, tensor) for position, tensor in enumerate(tensors)]
            addresses = [tensor.data_ptr() for tensor in tensors]
        if self.set_threads:  # with Clang, the kernel's OpenMP is not PyTorch's
            self.set_threads(torch.get_num_threads())
        results = self.dispatch(self.plan, self.keywords, tuple(addresses), {})
        if type(results) is tuple:
            return list(map(torch.from_numpy, results))
        if type(results) is not int:
            return [torch.from_numpy(results)]
        operation = self.operation
        pairs = zip(operation.program.inputs, tensors, strict=True)
        values = {named.name: tensor.numpy(force=True) for named, tensor in pairs}
        raise self.function.failure(results, operation.sizes, values)

    def _dense(self, position: int, tensor: Tensor) -> Tensor:
        name, slot = (
            self.operation.program.inputs[position].name,
            self.operation.input_slots[position],
        )
        if not tensor.is_cpu:
            raise unsupported_device(name, tensor)
        if tensor.shape != slot.shape:
            raise ArgumentError(f"the shape of `{name}` is no longer {slot.shape}")
        if tensor._is_zerotensor():  # it has no memory
            return zeros(slot)
        return tensor.to_dense().resolve_neg().to(DTYPES[slot.dtype]).contiguous()


_runner = lru_cache(maxsize=4096)(_Runner)


def operation_of(digest: str, tensors: list[Tensor], sizes: list[int], dtype: str) -> Operation:
    """What the operator's arguments stand for."""
    if digest not in _traced:
        raise ArgumentError("this graph calls a kernel that was traced in another process")
    operator = _traced[digest]
    given = dict(zip(operator.signature.sizes, sizes, strict=True))
    if not PLAIN_TYPES.issuperset(map(type, tensors)):
        return Operation(operator.variants, given, dtype)
    shapes = tuple([tensor.shape for tensor in tensors])
    return remember(
        operator.known, (shapes, *sizes, dtype), lambda: operator.operation(shapes, given, dtype)
    )


def _run_on_cpu(digest: str, tensors: list[Tensor], sizes: list[int], dtype: str) -> Any:
    return _runner(operation_of(digest, tensors, sizes, dtype))(tensors)


def _empty_results(digest: str, tensors: list[Tensor], sizes: list[int], dtype: str) -> Any:
    slots = operation_of(digest, tensors, sizes, dtype).output_slots
    return [torch.empty(slot.shape, dtype=DTYPES[slot.dtype], device="cpu") for slot in slots]


LIBRARY.impl("run", _run_on_cpu, "CPU")
torch.library.register_fake("autograd_compiler::run", _empty_results, lib=LIBRARY)
