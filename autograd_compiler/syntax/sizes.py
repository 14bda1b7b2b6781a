"""Sizes that the text left open: finding them from the arrays of a call, and binding them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from autograd_compiler import limits
from autograd_compiler.errors import ArgumentError, Span, counted, did_you_mean
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten, ranges_of
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import BindSizes, Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.points import Undecided, holds_at, sizes_in, value_at
from autograd_compiler.ir.program import Definition, Program, Requirement
from autograd_compiler.syntax import needs

Shapes = Mapping[str, Sequence[int]]


def bind_sizes(program: Program, sizes: Mapping[str, int]) -> Program:
    """The program with some or all of its sizes fixed, less the tests that this decides."""
    _check_given(program, sizes)
    bind = BindSizes(sizes)
    remaining = []
    for need in program.requirements:
        bound = needs.rewritten(need, bind)
        if needs.is_broken(bound):
            raise _broken(need, sizes, "")
        if not needs.is_met(bound):
            remaining.append(bound)
    program = bind.program(replace(program, requirements=()))
    for tensor in program.tensors:
        check_elements(tensor, None)
    return replace(_Settle().program(program), requirements=tuple(remaining))


class _Settle(Mutator):
    def definition(self, node: Definition) -> Definition:
        node = Tighten(ranges_of(node.axes)).definition(node)
        if any(isinstance(part, ix.Checked) for part in walk(node.body)):
            from autograd_compiler.syntax.checks import decide_checks

            return decide_checks(node, ArgumentError)
        return node


def check_elements(tensor: Tensor, span: Span | None) -> None:
    elements = prod(extent.value or 1 for extent in tensor.shape)
    limits.check(elements, limits.ELEMENTS, f"elements in `{tensor.name}`", span)
    limits.check(len(tensor.shape), limits.RANK, f"axes of `{tensor.name}`", span)


def solve_sizes(
    program: Program, shapes: Shapes, given: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Every size, in the program's order, from the inputs' shapes and the sizes that are given."""
    known = dict(given or {})
    _check_given(program, known)
    sources = {name: f"`{name}={value}` was given" for name, value in known.items()}
    axes = []
    for tensor in program.inputs:
        if (shape := shapes.get(tensor.name)) is not None:
            if len(shape) != len(tensor.shape):
                raise _wrong_rank(tensor, shape)
            axes += [
                (tensor, axis, extent, shape[axis]) for axis, extent in enumerate(tensor.shape)
            ]
    axes.sort(key=lambda item: not isinstance(item[2].atom, ix.Size))  # `N` before `2*N`
    progress = True
    while progress:
        progress = False
        for tensor, axis, extent, length in axes:
            if solution := _solve(extent, length, known):
                known[solution[0]], progress = solution[1], True
                sources[solution[0]] = _axis(tensor, axis, shapes)
    if missing := [name for name in program.sizes if name not in known]:
        hint = f"pass it as a keyword, such as `{missing[0]}=8`"
        raise ArgumentError(f"no input fixes the size `{missing[0]}`", hint=hint)

    point = {ix.Size(name): value for name, value in known.items()}
    for tensor, axis, extent, length in axes:
        try:
            expected = value_at(extent, dict(point.items()))
        except Undecided:
            continue  # it divides by zero, which breaks a requirement
        if expected != length:
            raise _wrong_length(program, tensor, axis, expected, shapes, sources)
    for need in program.requirements:
        try:
            is_met = holds_at(need.condition, dict(point.items()))
        except Undecided:
            is_met = False
        if not is_met:
            listed = ", ".join(
                f"`{name}` is {tuple(shape)}" for name, shape in list(shapes.items())[:8]
            )
            raise _broken(need, known, listed)
    for tensor in program.tensors:
        check_elements(BindSizes(known).tensor(tensor), None)
    return {name: known[name] for name in program.sizes}


def _solve(extent: Index, length: int, known: Mapping[str, int]) -> tuple[str, int] | None:
    """The one size of `extent` that is not known, if it is linear in that size."""
    if all(name in known for name in sizes_in(extent)):
        return None
    match BindSizes(known).index(extent):
        case Index(((ix.Size(name), times),), offset):
            return name, max((length - offset) // times, 0)  # a misfit is reported with the rest
    return None


def _check_given(program: Program, sizes: Mapping[str, int]) -> None:
    for name, value in sizes.items():
        if name not in program.sizes:
            listed = f"its sizes are {', '.join(program.sizes)}" if program.sizes else "it has none"
            hint = did_you_mean(name, program.sizes) or listed
            raise ArgumentError(f"the kernel has no size `{name}`", hint=hint)
        if isinstance(value, bool) or not isinstance(value, int) or value < 0:
            raise ArgumentError(f"the size `{name}` must be an integer, 0 or more, not {value!r}")
        limits.check(value, limits.ELEMENTS, f"the size `{name}`", None)


def _axis(tensor: Tensor, axis: int, shapes: Shapes) -> str:
    shape = tuple(shapes[tensor.name])
    return f"axis {axis} of `{tensor.name}`, whose shape is {shape}, has size {shape[axis]}"


def _wrong_rank(tensor: Tensor, shape: Sequence[int]) -> ArgumentError:
    from autograd_compiler.ir.printer import print_shape

    wanted = f"{counted(len(tensor.shape), 'axis', 'axes')}, {print_shape(tensor.shape)}"
    return ArgumentError(
        f"`{tensor.name}` has shape {tuple(shape)}, but the kernel needs "
        f"{wanted if tensor.shape else 'a scalar, of shape ()'}"
    )


def _wrong_length(
    program: Program,
    tensor: Tensor,
    axis: int,
    expected: int,
    shapes: Shapes,
    sources: Mapping[str, str],
) -> ArgumentError:
    from autograd_compiler.ir.printer import print_index, print_shape

    extent, here = tensor.shape[axis], _axis(tensor, axis, shapes)
    causes = [sources[name] for name in sizes_in(extent) if sources[name] != here]
    wanted = str(expected) if causes or not extent.terms else f"of the form {print_index(extent)}"
    because = f", since {' and '.join(causes)}" if causes else ""
    names = set(sizes_in(extent))
    related = [t for t in program.inputs if t is tensor or names.intersection(sizes_in(t))]
    takes = ", ".join(t.name + print_shape(t.shape) for t in related[:8])
    return ArgumentError(f"{here}, but must be {wanted}{because}", hint=f"the kernel takes {takes}")


def _broken(need: Requirement, sizes: Mapping[str, int], shapes: str) -> Exception:
    values = ", ".join(
        f"{name} = {sizes[name]}" for name in sizes_in(need.condition) if name in sizes
    )
    return needs.failure(
        needs.rewritten(need, BindSizes(sizes)), ArgumentError, f" when {shapes or values}"
    )
