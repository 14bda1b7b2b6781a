"""Calls on NumPy arrays. Only the first call of each kind, and odd arguments, run this Python."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_compiler.ir.program import Program
from autograd_compiler.runtime import arguments, native
from autograd_compiler.runtime.plans import NO_PLAN, Kind, OutOfMemoryError, Slot
from autograd_compiler.syntax.sizes import solve_sizes

if TYPE_CHECKING:
    from autograd_compiler.runtime.function import Function

_MOST_PLANS = 512


class Caller:
    """`function_for(sizes, dtype)` gives the code for a call. `dtype` None follows the arrays."""

    def __init__(
        self,
        program: Program,
        function_for: Callable[[Mapping[str, int], str], Function],
        dtype: str | None = None,
        optional: Iterable[str] = (),
    ) -> None:
        self.program, self.function_for, self.dtype = program, function_for, dtype
        self.signature = arguments.signature_of(program, optional)
        inputs = self.signature.inputs
        sizes = (None if name in (*inputs, "out") else name for name in program.sizes)
        self.keywords = (*inputs, *sizes, None if "out" in inputs else "out")
        self.dispatch: native.Dispatch = lambda *_: NO_PLAN
        self.plans = b""
        self._recent_plans: deque[bytes] = deque(maxlen=_MOST_PLANS)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        results = self.dispatch(self.plans, self.keywords, args, kwargs)
        return self.finish(results, args, kwargs) if type(results) is int else results

    def finish(self, status: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Takes over a call for which `dispatch` gave a status in place of results."""
        given, given_sizes, out = self.signature.bind(args, kwargs)
        try:
            values, dtype = self._converted(given)
        except MemoryError:
            raise OutOfMemoryError(
                "there is no memory for contiguous copies of the inputs"
            ) from None
        named = values | given_sizes
        if status == NO_PLAN:
            results = self.dispatch(self.plans, self.keywords, (), named | self._out_keyword(out))
            if type(results) is not int:
                return results
            status = results
        tensors = self.program.inputs
        shapes = {tensor.name: np.shape(values.get(tensor.name, 1)) for tensor in tensors}
        sizes = solve_sizes(self.program, shapes, given_sizes)
        function = self.function_for(sizes, dtype)
        if status != NO_PLAN:
            raise function.failure(status, sizes, values)
        if out is not None:
            names = [tensor.name for tensor in self.program.outputs]
            out = arguments.checked_out(out, names, function.output_slots(sizes))
        inputs = [_slot(values.get(t.name), arguments.dtype_of(t, dtype)) for t in tensors]
        size_keywords = [
            Slot(Kind.SIZE, size=sizes[name]) if name in given_sizes else Slot(Kind.ABSENT)
            for name in self.program.sizes
        ]
        results = self._run(function.plan(sizes, inputs, size_keywords), named, out)
        if type(results) is int:
            raise function.failure(results, sizes, values)
        return results

    def _converted(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        tensors = [tensor for tensor in self.program.inputs if tensor.name in given]
        arrays = {name: arguments.as_array(name, value) for name, value in given.items()}
        dtype = self.dtype or arguments.data_type(given[t.name] for t in tensors if not t.integer)
        values = {}
        for tensor in tensors:
            name, wanted = tensor.name, arguments.dtype_of(tensor, dtype)
            if wanted.kind == "f" and _is_plain_number(given[name]):
                values[name] = given[name]
            else:
                array = arguments.converted(name, arrays[name], wanted)
                values[name] = array.reshape(arguments.fitted_shape(tensor, array.shape))
        return values, dtype

    def _run(self, plan: bytes, named: dict[str, Any], out: tuple[Any, ...] | None) -> Any:
        with native.compiling:
            self.dispatch = native.dispatcher()
            if plan not in self._recent_plans:
                self._recent_plans.appendleft(plan)
                self.plans = b"".join(self._recent_plans)
        if out is None:
            return self.dispatch(plan, self.keywords, (), named)
        wanted = out[0] if len(out) == 1 else out
        results = self.dispatch(plan, self.keywords, (), named | self._out_keyword(wanted))
        if type(results) is int and results == NO_PLAN:  # strided, unaligned or byte-swapped
            results = self.dispatch(plan, self.keywords, (), named)
            if type(results) is not int:
                for array, result in zip(out, results if len(out) > 1 else [results], strict=True):
                    array[...] = result
        return results if type(results) is int else wanted

    @staticmethod
    def _out_keyword(out: Any) -> dict[str, Any]:
        return {} if out is None else {"out": out}


def _is_plain_number(value: Any) -> bool:
    return type(value) is float or type(value) is int and abs(value) < 2**63


def _slot(value: Any, dtype: np.dtype[Any]) -> Slot:
    if isinstance(value, np.ndarray):
        return Slot(Kind.ARRAY, dtype, value.shape)
    return Slot(Kind.ABSENT if value is None else Kind.NUMBER, dtype)
