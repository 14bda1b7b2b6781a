"""What to say when the arrays of a call do not have the shapes that the kernel needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from autograd_compiler.errors import ArgumentError, Span, counted
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.points import sizes_in
from autograd_compiler.ir.printer import print_index, print_shape
from autograd_compiler.ir.program import Program

Shapes = Mapping[str, Sequence[int]]
InputAxis = tuple[Tensor, int]


def wrong_rank(program: Program, tensor: Tensor, shape: Sequence[int]) -> ArgumentError:
    axes = counted(len(tensor.shape), "axis", "axes") if tensor.shape else "a scalar"
    (span,) = _spans(program, [(tensor, len(tensor.shape))])
    return ArgumentError(
        f"`{tensor.name}` has shape {tuple(shape)}, but the kernel needs {axes}",
        [(span, axes)],
        f"pass an array of shape {print_shape(tensor.shape)}" if tensor.shape else "pass a number",
    )


def wrong_length(
    program: Program,
    misfit: InputAxis,
    expected: int,
    shapes: Shapes,
    sources: Mapping[str, InputAxis | int],
) -> ArgumentError:
    """`sources` tells where each size came from: an axis, or the caller."""
    tensor, axis = misfit
    extent = tensor.shape[axis]
    causes = {name: sources[name] for name in sizes_in(extent) if sources[name] != misfit}
    others = [source for source in causes.values() if not isinstance(source, int)]
    reasons = [
        f"`{name}={source}`"
        if isinstance(source, int)
        else f"`{source[0].name}` of shape {tuple(shapes[source[0].name])}"
        for name, source in causes.items()
    ]
    wanted = f"of the form {print_index(extent)}" if extent.terms else str(expected)
    if any(sources[name] == misfit for name in sizes_in(extent)) and reasons:
        wanted += f", given {' and '.join(dict.fromkeys(reasons))}"
    elif reasons:
        wanted = f"{expected}, to fit {' and '.join(dict.fromkeys(reasons))}"
    shown = [*others, misfit]
    labels = [
        (span, f"axis {n} of `{t.name}` has size {shapes[t.name][n]}")
        for span, (t, n) in zip(_spans(program, shown), shown, strict=True)
    ]
    takes = ", ".join(dict.fromkeys(t.name + print_shape(t.shape) for t, _ in shown))
    message = f"`{tensor.name}` has shape {tuple(shapes[tensor.name])}, but axis {axis} must be "
    return ArgumentError(message + wanted, labels, f"pass arrays that fit {takes}")


def open_size(program: Program, name: str) -> ArgumentError:
    users = [tensor for tensor in program.tensors if name in sizes_in(tensor)]
    axes = [(t, n) for t in users for n, extent in enumerate(t.shape) if name in sizes_in(extent)]
    labels = [(span, "") for span in _spans(program, axes[:1])]
    hint = f"pass it as a keyword, such as `{name}=8`"
    return ArgumentError(f"no input fixes the size `{name}`", labels, hint)


def _spans(program: Program, axes: Sequence[InputAxis]) -> list[Span]:
    """Where the user's text has each axis. A derivative's own tensors are shown in a list."""
    written = [program.axis_spans.get(tensor.name, ()) for tensor, _ in axes]
    if all(len(spans) == len(t.shape) + 1 for spans, (t, _) in zip(written, axes, strict=True)):
        return [spans[axis] for spans, (_, axis) in zip(written, axes, strict=True)]
    texts = [tensor.name + print_shape(tensor.shape) for tensor, _ in axes]
    line = ", ".join(texts)
    starts = [sum(len(text) + 2 for text in texts[:n]) for n in range(len(texts))]
    pairs = zip(starts, texts, strict=True)
    return [Span(f"<{program.name}>", line, start, start + len(text)) for start, text in pairs]
