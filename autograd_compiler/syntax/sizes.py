"""Sizes that the text left open: finding them from the arrays of a call, and binding them.

A call that finds its kernel in the cache runs this, so what only an error needs is imported late.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autograd_compiler import limits
from autograd_compiler.errors import ArgumentError, Error, did_you_mean
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten, ranges_of
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import BindSizes, Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.points import Point, Undecided, holds_at, sizes_in, value_at
from autograd_compiler.ir.program import Definition, Program, Requirement
from autograd_compiler.recursion import with_room
from autograd_compiler.syntax import needs
from autograd_compiler.syntax.magnitudes import check_elements, check_magnitudes


@with_room
def bind_sizes(program: Program, sizes: Mapping[str, int]) -> Program:
    """The program with some or all of its sizes fixed, less the tests that this decides."""
    _check_given(program, sizes)
    bind = BindSizes(sizes)
    remaining = []
    for need in program.requirements:
        bound = needs.rewritten(need, bind)
        if needs.is_broken(bound):
            raise _broken(need, sizes, program, {})
        if not needs.is_met(bound):
            remaining.append(bound)
    program = bind.program(replace(program, requirements=()))
    for tensor in program.inputs:
        check_elements(tensor.name, [extent.value for extent in tensor.shape], None)
    return replace(_Settle().program(program), requirements=tuple(remaining))


class _Settle(Mutator):
    def definition(self, node: Definition) -> Definition:
        node = Tighten(ranges_of(node.axes)).definition(node)
        check_magnitudes(node, None)
        if any(isinstance(part, ix.Checked) for part in walk(node.body)):
            from autograd_compiler.syntax.checks import decide_checks

            return decide_checks(node, ArgumentError)
        return node


@with_room
def solve_sizes(
    program: Program, shapes: Mapping[str, Sequence[int]], given: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Every size, in the program's order, from the inputs' shapes and the sizes that are given."""
    known = dict(given or {})
    _check_given(program, known)
    sources: dict[str, tuple[Tensor, int] | int] = {**known}
    lengths = {}
    for tensor in program.inputs:
        if (shape := shapes.get(tensor.name)) is not None:
            if len(shape) != len(tensor.shape):
                from autograd_compiler.syntax.misfits import wrong_rank

                raise wrong_rank(program, tensor, shape)
            lengths.update({(tensor, axis): length for axis, length in enumerate(shape)})
    # `N` is read off an axis of size `N` sooner than one of size `2*N`.
    axes = sorted(lengths, key=lambda pair: not isinstance(pair[0].shape[pair[1]].atom, ix.Size))
    progress = True
    while progress:
        progress = False
        for tensor, axis in axes:
            if solution := _solve(tensor.shape[axis], lengths[tensor, axis], known):
                name, known[solution[0]] = solution
                sources[name], progress = (tensor, axis), True
    if missing := [name for name in program.sizes if name not in known]:
        from autograd_compiler.syntax.misfits import open_size

        raise open_size(program, missing[0])

    point: Point = {ix.Size(name): value for name, value in known.items()}
    for need in program.requirements:
        if not _is_met(need, point):
            raise _broken(need, known, program, shapes)
    for tensor, axis in axes:
        if (expected := value_at(tensor.shape[axis], point)) != lengths[tensor, axis]:
            from autograd_compiler.syntax.misfits import wrong_length

            raise wrong_length(program, (tensor, axis), expected, shapes, sources)
    for tensor in program.tensors:
        try:
            check_elements(tensor.name, [value_at(extent, point) for extent in tensor.shape], None)
        except Undecided:  # a derivative may keep a table over a range that a `select` guarded
            zero = ", ".join(f"`{name}`" for name, value in known.items() if value == 0)
            message = f"the shape of `{tensor.name}` divides by zero, given {zero or 'these sizes'}"
            raise ArgumentError(message, hint="divide by `max(…, 1)` in its range") from None
    return {name: known[name] for name in program.sizes}


def _is_met(need: Requirement, point: Point) -> bool:
    try:
        return holds_at(need.condition, point)
    except Undecided:  # it divides by zero
        return False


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


def _broken(
    need: Requirement,
    sizes: Mapping[str, int],
    program: Program,
    shapes: Mapping[str, Sequence[int]],
) -> Error:
    """Tells the sizes at fault by the arrays that they came from, where there are such."""
    names, facts = dict.fromkeys(sizes_in(need.condition)), []
    for tensor in program.inputs:
        if tensor.name in shapes and (own := names.keys() & sizes_in(tensor)):
            facts.append(f"`{tensor.name}` has shape {tuple(shapes[tensor.name])}")
            names = {name: None for name in names if name not in own}
    facts += [f"{name} = {sizes[name]}" for name in names if name in sizes]
    bound = needs.rewritten(need, BindSizes(sizes))
    return needs.failure(bound, ArgumentError, f" when {' and '.join(facts)}")
