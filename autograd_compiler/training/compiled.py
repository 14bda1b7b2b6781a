"""The compiled parts of a training step: the loss with its gradients, their size, the update."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import accumulate
from math import prod

import numpy as np

from autograd_compiler.errors import ArgumentError, ProgramError
from autograd_compiler.kernel import Kernel, kernel
from autograd_compiler.options import Options
from autograd_compiler.runtime.arguments import DTYPES
from autograd_compiler.runtime.caller import Caller
from autograd_compiler.runtime.function import Function, anonymous, generated_source
from autograd_compiler.runtime.variants import Settings, Variants
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import CACHE_LINE, target_named
from autograd_compiler.training.optimisers import Optimiser
from autograd_compiler.training.storage import Array

_USUAL_LENGTH = 1 << 16  # of all a model's gradients


def gradient_caller(
    loss: Kernel, wrt: tuple[str, ...], dtype: str, first_sizes: dict[str, int]
) -> Caller:
    """Calls `loss.value_and_grad(*wrt)`, with code that depends only on the sizes of the call.

    A `Kernel` picks the sizes to fix by what it has met so far. That affects rounding, so a
    resumed run would drift. Here a size is fixed if it is as in `first_sizes`, which the first
    call fills in and a checkpoint keeps, and is a run-time parameter if not.
    """
    program = loss.value_and_grad(*wrt).program

    @cache
    def narrowed(*fixed: str) -> Variants:
        bound = bind_sizes(program, {name: first_sizes[name] for name in fixed})
        estimates = {name: first_sizes[name] for name in bound.sizes}
        return Variants(bound, loss.settings, estimates)

    def function_for(sizes: Mapping[str, int], dtype: str) -> Function:
        fixed = [n for n in program.sizes if first_sizes.setdefault(n, sizes[n]) == sizes[n]]
        return narrowed(*fixed).function(dtype)

    return Caller(program, function_for, dtype, optional=[program.inputs[-1].name])


class Gradients:
    """Room for every gradient in one array, so that a single call can look at them all."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], dtype: str) -> None:
        line = CACHE_LINE // DTYPES[dtype].itemsize
        starts = [0, *accumulate(-(-prod(shape) // line) * line for shape in shapes.values())]
        room = np.zeros(starts[-1] + line, DTYPES[dtype])
        self.flat = room[-room.ctypes.data % CACHE_LINE // room.itemsize :][: starts[-1]]
        self.arrays = {
            name: self.flat[start : start + prod(shape)].reshape(shape)
            for (name, shape), start in zip(shapes.items(), starts, strict=False)
        }
        # The length stays open, so that every model shares one compilation.
        program = kernel("squares = sum[i](g<N>[i] * g[i])").program
        variants = Variants(program, Settings(), {"N": _USUAL_LENGTH})
        self.sum_of_squares = Caller(program, variants.function_for, dtype)


class Update:
    """An optimiser's kernel, compiled once for parameters of any length, that works in place."""

    def __init__(self, optimiser: Optimiser, dtype: str) -> None:
        names = kernel(optimiser.text).inputs
        if not {"p", "g"} <= set(names):
            raise ArgumentError("an optimiser must read `p[i]` and `g[i]`, and assign `p[i]` last")
        self._given = ("g", *(name for name in names if name in optimiser.settings))
        self._updated = ("p", *(name for name in names if name not in ("p", *self._given)))
        try:
            self._kernel, self._dtype = kernel(optimiser.text, outputs=self._updated), dtype
        except ProgramError as error:
            error.hint = (
                "an optimiser assigns `p[i]` and its state; put any other input in settings"
            )
            raise

    def new_state(self, parameter: Array) -> dict[str, Array]:
        return {
            tensor.name: np.zeros(parameter.shape if tensor.shape else (), parameter.dtype)
            for tensor in self._kernel.program.outputs[1:]
        }

    def arrays(self, parameter: Array, state: Mapping[str, Array]) -> Array | tuple[Array, ...]:
        """What a call takes as `out`: flat views of all that it updates."""
        pairs = zip((parameter, *state.values()), self._kernel.program.outputs, strict=True)
        views = tuple(array.reshape(-1) if tensor.shape else array for array, tensor in pairs)
        return views if state else views[0]

    def caller(self) -> Caller:
        """Takes `g`, the settings and `out`.

        The C shares one pointer between a tensor that it reads and the one that it assigns. The
        caller is told that these are only outputs, or it would copy them to avoid the overlap.
        """
        program, dtype = anonymous(self._kernel.program), self._dtype
        order = self._given + self._updated
        options = Options(dtype, target_named("native"), portable=False, parameters=order)
        inputs = {tensor.name: tensor for tensor in program.inputs}
        interface = replace(program, inputs=tuple(inputs[name] for name in self._given))
        function = Function(interface, dtype, options, lambda: generated_source(program, options))
        return Caller(interface, lambda *_: function, dtype)
