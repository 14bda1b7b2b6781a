"""One name in two roles: the language picks one, and the text shows that it meant the other."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from autograd_compiler.errors import Error, ProgramError, Span
from autograd_compiler.ir.notation import CONSTANTS
from autograd_compiler.syntax import tree
from autograd_compiler.syntax.scope import Scope
from autograd_compiler.syntax.terms import Loop, NamedSize, Variable


def check_index_name(name: str, span: Span, scope: Scope) -> None:
    if name in scope.sizes or name in CONSTANTS:
        what, labels = "a constant", [(span, "")]
        if name in scope.sizes:
            what, labels = "a size", [*labels, (scope.size_spans[name], "this makes it a size")]
        message = f"`{name}` is {what}, so it cannot be an index"
        raise ProgramError(message, labels, "choose another name")


def blame_size(error: Error, size: NamedSize) -> ProgramError:
    """`Y[n] = X<n>[n]` fails because `n` is one fixed position."""
    name = size.span.source
    labels = [*error.labels, (size.named_at, f"this makes `{name}` a size everywhere")]
    if all(span != size.span for span, _ in labels):
        labels.insert(0, (size.span, "this is one fixed position"))
    return ProgramError(
        f"`{name}` is a size, not an index, so {error.message}",
        labels,
        f"give an index a name that no shape uses; the last of `{name}` elements is `[{name}-1]`",
    )


def undeclared_size(loops: Iterable[Loop]) -> str | None:
    """The hint for `X[N-1]` where no shape names `N`, going by the capital letter."""
    name = min((loop.name for loop in loops if loop.implicit and loop.name.isupper()), default="")
    hint = (
        f"no shape names `{name}`, so it is an index, and summed; a size needs a shape, `<{name}>`"
    )
    return hint if name else None


def scalar_or_index(name: str, use: Span, scalar: Span, note: str = "a scalar") -> ProgramError:
    return ProgramError(
        f"`{name}` could be the scalar or an index",
        [(use, "in a subscript, a bare name is an index"), (scalar, note)],
        f"write `{name}<>` for the scalar, or give the index another name",
    )


def check_hidden_are_used(scope: Scope, outputs: Container[Variable]) -> None:
    """In `last = N - 1; y = X[last]`, the sum over an index `last` leaves the scalar unused."""
    for scalar, use in scope.hidden_scalars.items():
        if not scalar.is_read and scalar not in outputs:
            raise scalar_or_index(scalar.name, use, scalar.span, "a scalar that is never read")
    for name, use in scope.hidden_parameters.items():
        if name not in scope.inputs:
            what = "a constant" if name in CONSTANTS else "an index"
            raise ProgramError(
                f"`{name}` is {what} here, which hides the parameter",
                [(use, ""), (scope.parameters[name].span, "this is never read")],
                "give the parameter another name",
            )


def check_call_is_outside(
    call: tree.Call, reduced: Mapping[str, Loop], tensors: Container[tree.Phrase]
) -> None:
    """A call is computed ahead of its statement, where a reduction's index has no value."""
    phrases = [phrase for phrase in tree.descend(call) if phrase not in tensors]
    own = {phrase.name for phrase in phrases if isinstance(phrase, tree.Binder)}
    for phrase in phrases:
        if (name := tree.bare_name(phrase)) and name in reduced and name not in own:
            raise ProgramError(
                f"this call of `{call.name}` cannot use the index of a reduction",
                [(phrase.span, ""), (reduced[name].span, "bound here")],
                f"assign it first, as in `T[{name}] = {call.span.source};`, then reduce `T`",
            )
