"""Kernels as operators of PyTorch and JAX. A front end is imported when its arrays first come."""

import sys
from collections.abc import Callable, Iterable
from typing import Any


def frontend_for(values: Iterable[Any]) -> Callable[..., Any] | None:
    """The `call` of the framework whose arrays are among `values`, if any are."""
    return None
