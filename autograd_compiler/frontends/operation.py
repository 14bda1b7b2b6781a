"""What the front ends share: a kernel at one call's sizes, and its rules for each transform.

Every rule gives another `Operation`, so transforms nest to any depth with no further code.
Inputs are known here by their positions.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from autograd_compiler.errors import ArgumentError
from autograd_compiler.ir.expr import Reduce, Tensor
from autograd_compiler.ir.index import Size
from autograd_compiler.runtime import derivations
from autograd_compiler.runtime.arguments import Signature, dtype_of
from autograd_compiler.runtime.function import shape_of
from autograd_compiler.runtime.plans import Kind, Slot
from autograd_compiler.runtime.variants import Variants
from autograd_compiler.syntax.sizes import solve_sizes

T = TypeVar("T")
Positions = tuple[int, ...]

_MOST_REMEMBERED = 1024


class Derivative(NamedTuple):
    """It takes the known values at `reads`, and then gradients or tangents."""

    operation: Operation
    reads: Positions

    def operands(self, known: Sequence[T] | Mapping[int, T], seeds: Sequence[T]) -> list[T]:
        return [*map(known.__getitem__, self.reads), *seeds]


class Split(NamedTuple):
    """The values that `backward` knows are the inputs, then the outputs of `forward`."""

    forward: Operation
    backward: Derivative

    @property
    def passes_wide_integers(self) -> bool:
        """Whether `backward` takes a result, such as a hash, that may need more than 32 bits."""
        program = self.forward.program
        known = program.inputs + program.outputs
        taken = {known[position] for position in self.backward.reads}
        return any(
            not (isinstance(each.body, Reduce) and each.body.op in ("argmax", "argmin"))
            for each in program.definitions
            if each.tensor.integer and each.tensor in taken
        )


class Operation:
    """While PyTorch traces with dynamic shapes, a size may be a symbol in place of an int."""

    def __init__(self, variants: Variants, sizes: Mapping[str, int], dtype: str) -> None:
        self.variants, self.program, self.dtype = variants, variants.program, dtype
        self.sizes = {name: sizes[name] for name in self.program.sizes}
        self.input_slots = self._slots(Kind.ADDRESS, self.program.inputs)
        self.output_slots = self._slots(Kind.ARRAY, self.program.outputs)
        outputs = enumerate(self.program.outputs)
        self.real_outputs = tuple(position for position, tensor in outputs if not tensor.integer)
        self._rules: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return self.program.name

    def split(self, wrt: Positions) -> Split:
        def derive() -> Split:
            forward, backward = self.variants.derived(derivations.split, self._names(wrt))
            known = self.program.inputs + forward.program.outputs
            return Split(self._like(forward), self._pruned(backward, known, len(self.real_outputs)))

        return remember(self._rules, ("split", wrt), derive)

    def gradient(self, wrt: Positions) -> Derivative:
        def derive() -> Derivative:
            (gradient,) = self.variants.derived(derivations.gradient, self._names(wrt), False)
            return self._pruned(gradient, self.program.inputs, len(self.real_outputs))

        return remember(self._rules, ("gradient", wrt), derive)

    def tangent(self, wrt: Positions) -> Derivative:
        def derive() -> Derivative:
            (tangent,) = self.variants.derived(derivations.tangent, self._names(wrt))
            return self._pruned(tangent, self.program.inputs, len(wrt))

        return remember(self._rules, ("tangent", wrt), derive)

    def without_missing_seeds(
        self, operands: Sequence[T | None], count: int, zeros: Callable[[Slot], T]
    ) -> tuple[Operation, list[T]]:
        """What to run for a backward operation, of whose last `count` operands some are None.

        Zeros would not do: if `Q = log(X)` goes unused, `dQ/X` is `0/0` where `X` is 0. The
        operation is linear in its seeds, so its tangent in those that are there is the same
        operation without the terms of the others.
        """
        wanted: Sequence[int] = range(len(operands))
        given = tuple(at for at in wanted[-count:] if operands[at] is not None)
        operation = self
        if 0 < len(given) < count:
            operation, reads = self.tangent(given)
            wanted = (*reads, *given)
        return operation, [
            zeros(self.input_slots[at]) if (value := operands[at]) is None else value
            for at in wanted
        ]

    def batched(self, positions: Positions, count: int) -> Operation:
        """These inputs, and every output, get a leading axis of `count`."""
        (batched,) = self.variants.derived(derivations.batch, self._names(positions))

        def derive() -> Operation:
            return _narrowed(batched, {batched.program.sizes[0]: count, **self.sizes}, self.dtype)

        if not isinstance(count, int):
            return derive()
        return remember(self._rules, ("batched", positions, count), derive)

    def _pruned(self, variants: Variants, known: tuple[Tensor, ...], seeds: int) -> Derivative:
        """A framework keeps alive whatever a derivative takes, so it takes only what it reads."""
        (pruned,) = variants.derived(derivations.without_unread_inputs, seeds)
        reads = pruned.program.inputs[: len(pruned.program.inputs) - seeds]
        return Derivative(self._like(pruned), tuple(map(known.index, reads)))

    def _like(self, variants: Variants) -> Operation:
        return Operation(variants, self.sizes, self.dtype)

    def _names(self, positions: Positions) -> tuple[str, ...]:
        return tuple(self.program.inputs[position].name for position in positions)

    def _slots(self, kind: Kind, tensors: Sequence[Tensor]) -> list[Slot]:
        return [Slot(kind, dtype_of(t, self.dtype), shape_of(t, self.sizes)) for t in tensors]


class Operator:
    """A kernel as the front ends see it. `known` holds its operations, by a front end's key."""

    def __init__(self, variants: Variants, signature: Signature) -> None:
        self.variants, self.signature, self.inputs = variants, signature, variants.program.inputs
        self.handle = "-".join([variants.digest, *sorted(signature.optional)])
        self.known: dict[Hashable, Operation] = {}

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], symbol: type | None = None
    ) -> tuple[Sequence[Any], dict[str, int]]:
        """The inputs in order, and the sizes that were given."""
        if not kwargs and len(args) == len(self.inputs):
            return args, {}
        values, sizes, out = self.signature.bind(args, kwargs, symbol)
        if out is not None:
            hint = "use the results that the call returns"
            raise ArgumentError("`out` works with NumPy arrays only", hint=hint)
        return [values.get(name, 1.0) for name in self.signature.inputs], sizes

    def data_type(self, widest_bytes: int) -> str:
        """What to compute in, given the width of the floating-point arguments."""
        if self.variants.settings.integer_data:
            return "int"
        return "double" if widest_bytes == 8 else "float"

    def operation(
        self, shapes: Sequence[Sequence[int]], given: Mapping[str, int], dtype: str
    ) -> Operation:
        sizes = dict(given)
        for tensor, shape in zip(self.inputs, shapes, strict=True):
            for extent, value in zip(tensor.shape, shape, strict=False):
                if isinstance(extent.atom, Size):
                    sizes.setdefault(extent.atom.name, value)
        symbolic = not all(isinstance(value, int) for value in sizes.values())
        # Symbols stay unchecked, and so stay symbols, until the traced call runs.
        if not symbolic or len(sizes) < len(self.signature.sizes):
            pairs = zip(self.signature.inputs, shapes, strict=True)
            numbers = {name: tuple(map(int, shape)) for name, shape in pairs}
            sizes = solve_sizes(self.variants.program, numbers, given)
        return _narrowed(self.variants, sizes, dtype)


def remember(table: dict[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    value: T | None = table.get(key)
    if value is None:
        if len(table) >= _MOST_REMEMBERED:
            table.clear()
        value = table[key] = make()
    return value


def spread(values: Sequence[T], positions: Positions, count: int) -> list[T | None]:
    """A list of `count` with the values at these ascending positions, and None elsewhere."""
    if len(values) == count:
        return list(values)
    placed: list[T | None] = [None] * count
    for position, value in zip(positions, values, strict=True):
        placed[position] = value
    return placed


def _narrowed(variants: Variants, sizes: Mapping[str, int], dtype: str) -> Operation:
    numbers = {name: value for name, value in sizes.items() if isinstance(value, int)}
    return Operation(variants.narrowed(numbers), sizes, dtype)
