"""From what a caller passes to what the C takes, or to an error that says what is wrong."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autograd_compiler.errors import ArgumentError, did_you_mean
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.program import Program
from autograd_compiler.runtime.plans import Slot

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
    "int": np.dtype(np.intc),
}
INDEX_DTYPE = np.dtype(np.int64)


class Signature(NamedTuple):
    """The names that a call may use. An input's name hides a size's, and `out`."""

    inputs: tuple[str, ...]
    sizes: tuple[str, ...]
    optional: frozenset[str]  # gradients of scalar outputs, which default to 1
    scalars: frozenset[str]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], symbol: type | None = None
    ) -> tuple[dict[str, Any], dict[str, int], Any]:
        """The inputs that were given, the sizes that were, and `out`. A size may be a `symbol`."""
        if len(args) > len(self.inputs):
            raise self._misuse(f"{len(args)} arguments were given for {len(self.inputs)} inputs")
        values = dict(zip(self.inputs, args, strict=False))
        sizes: dict[str, Any] = {}
        out = None
        for name, value in kwargs.items():
            if name in values:
                raise self._misuse(f"`{name}` is given twice, by position and by name")
            if name in self.inputs:
                values[name] = value
            elif name == "out":
                out = value
            elif name in self.sizes:
                sizes[name] = value if type(value) is symbol else as_size(name, value)
            else:
                raise unknown_name(name, "input or size", self.inputs + self.sizes)
        for name in self.inputs:
            if name not in values and name not in self.optional:
                raise self._misuse(f"the input `{name}` is missing", name in self.scalars)
        return values, sizes, out

    def _misuse(self, message: str, about_scalar: bool = False) -> ArgumentError:
        hint = f"the inputs are ({', '.join(self.inputs)})"
        if about_scalar:
            hint += "; a bare name is a scalar input, unless a shape such as X<N> makes it a size"
        return ArgumentError(message, hint=hint)


def signature_of(program: Program, optional: Iterable[str] = ()) -> Signature:
    names = tuple(tensor.name for tensor in program.inputs)
    return Signature(names, program.sizes, frozenset(optional), scalar_names(program.inputs))


def scalar_names(tensors: Iterable[Tensor]) -> frozenset[str]:
    return frozenset(tensor.name for tensor in tensors if not tensor.shape)


def unknown_name(name: object, role: str, known: Collection[str]) -> ArgumentError:
    hint = did_you_mean(str(name), known) or f"it has {', '.join(known) or 'none'}"
    return ArgumentError(f"the kernel has no {role} `{name}`", hint=hint)


def as_size(name: str, value: Any) -> int:
    return as_count(f"the size `{name}`", value)


def as_count(what: str, value: Any, least: int = 0) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or isinstance(value, bool):
        hint = "under jax.jit, make it a static argument" if hasattr(value, "aval") else None
        raise ArgumentError(f"{what} must be an integer, not {type(value).__name__}", hint=hint)
    if not least <= count < 2**63:
        bound = f"at least {least}" if count < least else "below 2**63"
        raise ArgumentError(f"{what} must be {bound}, but it is {count}")
    return count


def as_array(name: str, value: Any) -> Array:
    """In whatever type and layout it has."""
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        hint = f"say what the masked elements are: pass {name}.filled(0)"
        raise ArgumentError(f"`{name}` is a masked array, and kernels have no masks", hint=hint)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as fault:
        raise ArgumentError(f"`{name}` is not an array of numbers: {fault}") from None
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        held = type(value).__name__ if array.dtype == object and not array.ndim else array.dtype
        raise unsupported_type(name, held)
    return array


def unsupported_type(name: str, held: object) -> ArgumentError:
    hint = "kernels take real numbers of up to 64 bits"
    return ArgumentError(f"`{name}` holds {held}, which is not supported", hint=hint)


def not_integers(name: str, held: object) -> ArgumentError:
    hint = "convert it to an integer type, or write int(…) in the subscript to floor it"
    return ArgumentError(f"`{name}` must hold integers, but it holds {held}", hint=hint)


def data_type(values: Iterable[Any]) -> str:
    """The widest type among the floating-point arrays. Python numbers and lists adapt to it."""
    dtypes = [np.asarray(value).dtype for value in values if not _is_python_data(value)]
    widths = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
    return "float" if max(widths, default=8) < 8 else "double"


def _is_python_data(value: Any) -> bool:
    return isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)


def dtype_of(tensor: Tensor, data_type: str) -> np.dtype[Any]:
    return INDEX_DTYPE if tensor.integer else DTYPES[data_type]


def converted(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Contiguous, aligned and of this type. It is a copy only if it has to be."""
    if dtype.kind == "i" and array.size:
        if array.dtype.kind not in "iu":
            raise not_integers(name, array.dtype)
        if not np.can_cast(array.dtype, dtype):
            for extreme in (int(array.min()), int(array.max())):
                if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                    raise ArgumentError(f"`{name}` holds {extreme}, which does not fit in {dtype}")
    array = array.astype(dtype, order="C", copy=not array.flags.aligned)
    return array.view(dtype)  # an equal type may go by another number: long, long long


def fitted_shape(tensor: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """An array of shape (1,) will do for a scalar, which case files write as `alpha<1>`."""
    return () if not tensor.shape and len(shape) == 1 and shape[0] == 1 else tuple(shape)


def checked_out(out: Any, names: Sequence[str], slots: Sequence[Slot]) -> tuple[Array, ...]:
    """The arrays of `out=`, which may have any layout but must be what the results are."""
    arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(arrays) != len(names):
        raise ArgumentError(f"`out` needs one array for each of ({', '.join(names)})")
    for array, name, slot in zip(arrays, names, slots, strict=True):
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"`out` for `{name}` is {type(array).__name__}, not a NumPy array")
        if array.shape != slot.shape or array.dtype.newbyteorder("=") != slot.dtype:
            raise ArgumentError(
                f"`out` for `{name}` is {array.dtype} of shape {array.shape}, "
                f"but `{name}` is {slot.dtype} of shape {slot.shape}"
            )
        if not array.flags.writeable:
            raise ArgumentError(f"`out` for `{name}` is read-only")
        if array.size and any(
            n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True)
        ):
            raise ArgumentError(f"`out` for `{name}` is broadcast: its elements share memory")
    for (first, a), (second, b) in combinations(zip(names, arrays, strict=True), 2):
        if np.shares_memory(a, b):
            raise ArgumentError(f"the `out` arrays for `{first}` and `{second}` overlap")
    return arrays
