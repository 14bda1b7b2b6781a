"""The implicit sum: over each top-level term, unless the term can be read two ways."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from autograd_compiler.errors import ProgramError
from autograd_compiler.syntax.terms import Fold, Loop, Operation, Real, Term, Whole


def summed(term: Term, unbound: Iterable[Loop]) -> Term:
    """A top-level term, under a sum over each of the unbound indices that it has."""
    loops = tuple(loop for loop in unbound if loop in term.free)
    for loop in loops:
        loop.implicit = True
        if place := _doubt(term, loop):
            raise _two_readings(term, loops, loop, place)
    return Fold(term.span, (term,), "sum", loops) if loops else term


def _doubt(term: Term, loop: Loop) -> str | None:
    """Where else a reader might put the sum over `loop`, if anywhere."""
    having = [arg for arg in term.args if loop in arg.free]
    if not having or not isinstance(term, Operation | Fold):
        return None
    match term.op:
        case "*" | "/" | "neg":
            factors = [factor for factor in _factors(term, False) if loop in factor[0].free]
            if len(factors) > 1:
                return None
            factor, divides = factors[0]
            return "the divisor" if divides else _doubt(factor, loop)
        case "+" | "-" if len(having) == 1:
            return "the parentheses"
        case "select" if loop in term.args[0].free:
            return None
        case "select" if len(having) == 1 and not any(map(_is_zero, term.args[1:])):
            return "the `select`"
        case "+" | "-" | "select" | "pad" | "sum":
            return next(filter(None, (_doubt(arg, loop) for arg in having)), None)
        case "//" | "%" if len(having) == 2:
            return None
    return {"**": "the power"}.get(term.op, f"the `{term.op}`")


def _factors(term: Term, divides: bool) -> Iterator[tuple[Term, bool]]:
    """A divisor is one factor, whatever is in it."""
    if isinstance(term, Operation) and term.op in ("*", "/", "neg") and not divides:
        for place, arg in enumerate(term.args):
            yield from _factors(arg, term.op == "/" and place == 1)
    else:
        yield term, divides


def _is_zero(term: Term) -> bool:
    if isinstance(term, Whole):
        return term.index.value == 0
    return isinstance(term, Real) and term.value == 0


def _two_readings(term: Term, loops: tuple[Loop, ...], loop: Loop, place: str) -> ProgramError:
    inner = list(_inner_sums(term, loop))
    # Indices that live only in the same place go with it: tanh(sum[j,k](…)).
    together = [
        other for other in loops if _doubt(term, other) and list(_inner_sums(term, other)) == inner
    ]
    opening = f"sum[{','.join(other.name for other in together)}]("
    text, start, pieces = term.span.text, term.span.start, []
    for part in inner:
        pieces += [text[start : part.span.start], opening, part.span.source, ")"]
        start = part.span.stop
    inside = " ".join("".join([*pieces, text[start : term.span.stop]]).split())
    return ProgramError(
        f"the sum over `{loop.name}` could be inside {place} or outside",
        [(inner[0].span, f"`{loop.name}` is not on the left, so it is summed")],
        f"write one of\n    {inside}\n    {opening}{term.span.source})",
    )


def _inner_sums(term: Term, loop: Loop) -> Iterator[Term]:
    """The largest parts of a doubtful term over which a sum is beyond doubt."""
    for arg in term.args:
        if loop in arg.free:
            yield from _inner_sums(arg, loop) if _doubt(arg, loop) else [arg]
