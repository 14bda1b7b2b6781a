"""A kernel under `torch.compile`. This is apart since importing Dynamo takes a second.

Dynamo reads Python bytecode, and should not read the compiler's. It puts one opaque call in its
graph, which the next stage traces by running the ordinary front end on fake tensors.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from autograd_compiler.frontends import pytorch
from autograd_compiler.frontends.operation import Operator

_operators: dict[str, Operator] = {}


def call(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    _register(operator)
    return _call_in_graph(operator.handle, args, kwargs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(operator: Operator) -> None:
    _operators.setdefault(operator.handle, operator)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(handle: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return pytorch.call(_operators[handle], args, kwargs)
