"""Kernels as operators of PyTorch and JAX. A front end is imported when its arrays first come."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any


def frontend_for(values: Iterable[Any]) -> Callable[..., Any] | None:
    """The `call` of the framework whose arrays are among `values`, if any are."""
    # Another thread may be half way through importing a framework.
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
    array_type = getattr(sys.modules.get("jax"), "Array", ())
    for value in values:
        if isinstance(value, tensor_type):
            if sys.modules["torch"].compiler.is_dynamo_compiling():
                from autograd_compiler.frontends.dynamo import call

                return call
            return _loaded("pytorch")
        if isinstance(value, array_type):
            return _loaded("jax")
    return None


@cache
def _loaded(name: str) -> Callable[..., Any]:
    call: Callable[..., Any] = import_module(f"{__name__}.{name}").call
    return call
