"""From a case file to the program that it asks for, and that program's C interface."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_compiler.cases import fields
from autograd_compiler.cases.document import Value, read_document
from autograd_compiler.cases.fields import choices, quoted
from autograd_compiler.errors import Error, Span
from autograd_compiler.ir.printer import Printer
from autograd_compiler.ir.program import Program
from autograd_compiler.recursion import with_room


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    dtype: str  # "float", "double" or "int"
    forward: Program  # the kernel as written, with `sizes` bound
    grad_to: tuple[str, ...]
    program: Program  # what is built: the gradient for `grad_to`, or else `forward`
    parameters: tuple[str, ...]  # the C function's tensors, in order
    sizes: dict[str, int]
    ranges: dict[str, tuple[float, float]]
    name_span: Span


@with_room
def read_case(path: str | os.PathLike[str]) -> Case:
    from autograd_compiler.passes.derivatives.differentiate import gradient
    from autograd_compiler.syntax import read_program
    from autograd_compiler.syntax.sizes import bind_sizes

    path = Path(path)
    keys = fields.members(read_document(path))
    name, dtype = fields.function_name(keys["name"]), fields.data_type(keys["data_type"])
    ins, outs, grad_to = (
        fields.tensor_names(key, keys[key]) if key in keys else {}
        for key in ("ins", "outs", "grad_to")
    )
    lines = fields.kernel_lines(keys["kernel"])
    text = "\n".join(str(line.data) for line in lines)
    listed = tuple(ins | outs)

    with _pointing_into(lines, text, otherwise=keys["outs"]):
        forward = read_program(
            text,
            origin=f"the kernel of {path}",
            outputs=tuple(outs),
            inputs=listed,
            integer_data=dtype == "int",
            name=name,
        )
    _check_inputs(forward, keys["ins"], ins, outs)
    _check_grad_to(forward, grad_to)

    sizes = fields.sizes(keys.get("sizes"), forward.sizes)
    if sizes:
        with _pointing_into(lines, text, otherwise=keys["sizes"]):
            forward = bind_sizes(forward, sizes)

    _check_shared_pointers(forward, outs)

    program, parameters = forward, listed
    if grad_to:
        with _pointing_into(lines, text, otherwise=keys["grad_to"]):
            program = replace(gradient(forward, tuple(grad_to), prune_inputs=True), name=name)
        parameters = tuple(dict.fromkeys(t.name for t in program.inputs + program.outputs))

    drawn = dict.fromkeys(tensor.name for tensor in forward.inputs + program.inputs)
    ranges = fields.ranges(keys.get("ranges"), drawn)
    return Case(
        name,
        path,
        dtype,
        forward,
        tuple(grad_to),
        program,
        parameters,
        sizes,
        ranges,
        keys["name"].span,
    )


def _check_inputs(
    forward: Program, listing: Value, ins: dict[str, Value], outs: dict[str, Value]
) -> None:
    inputs = [tensor.name for tensor in forward.inputs]
    unlisted = [name for name in inputs if name not in ins and name not in outs]
    for name, place in ins.items():
        if name not in inputs and name not in outs:
            hint = choices(name, unlisted) if unlisted else "remove it from `ins`"
            raise place.error(f"{quoted(name)} is not an input of the kernel", hint)
    if unlisted:
        raise listing.error(
            f"the kernel reads {', '.join(map(quoted, unlisted))}, which `ins` does not list",
            f'write "ins": {json.dumps([*ins, *unlisted])}, or mend the kernel',
        )


def _check_grad_to(forward: Program, grad_to: dict[str, Value]) -> None:
    real = [tensor.name for tensor in forward.inputs if not tensor.integer]
    for name, place in grad_to.items():
        if name not in real:
            is_input = any(tensor.name == name for tensor in forward.inputs)
            cause = "holds integers" if is_input else "is not an input of the kernel"
            raise place.error(f"{quoted(name)} {cause}, so it has no gradient", choices(name, real))


def _check_shared_pointers(program: Program, outs: dict[str, Value]) -> None:
    """A tensor that is read and then assigned is one array in C, so it must keep its shape."""
    before = {tensor.name: tensor for tensor in program.inputs}
    for new in program.outputs:
        old = before.get(new.name, new)
        if (old.shape, old.integer) != (new.shape, new.integer):
            comes, goes = (Printer().parameter(tensor, needs_shape=True) for tensor in (old, new))
            raise outs[new.name].error(
                f"`{new.name}` is one array in C, but it is read as {comes} and written as {goes}",
                "declare one shape for both, or give the result a name of its own",
            )


@contextmanager
def _pointing_into(lines: list[Value], text: str, otherwise: Value) -> Iterator[None]:
    """Moves an error's carets from the kernel's text to the same characters in the JSON file."""
    try:
        yield
    except Error as error:
        # A line's closing quote stands for the line break after it.
        offsets = [offset for line in lines for offset in line.offsets()]

        def moved(span: Span) -> Span:
            if span.text != text:
                return span
            start, stop = (offsets[min(end, len(text))] for end in (span.start, span.stop))
            return replace(otherwise.span, start=start, stop=stop)

        labels = tuple((moved(span), label) for span, label in error.labels)
        error.labels = labels or ((otherwise.span, ""),)
        raise
