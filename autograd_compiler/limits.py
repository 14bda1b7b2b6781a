"""The stated limits (docs/limits.md). Past one, the answer is a `LimitError`, and it is quick."""

from __future__ import annotations

from autograd_compiler.errors import LimitError, Span

SOURCE_CHARACTERS = 1_000_000
NESTING = 200  # brackets and operations inside one another
CALL_DEPTH = 50
RANK = 32
INDICES = 64  # in scope at one place
STATEMENTS = 10_000  # once every call is expanded
CALLED_OPERATIONS = 50_000  # that the expansion of calls adds
ELEMENTS = 2**48  # of one tensor
INTEGER = 2**62  # the magnitude of an integer in a subscript, range or shape
INTEGER_TERMS = 256  # in one subscript, range or size, with products multiplied out
SCATTERED_TOTAL = 2**24  # of integers scattered to one place: float32 counts exactly this far
SOLVER_OPERATIONS = 200_000  # for one question; past it the answer is "not proved"


def check(amount: int, limit: int, what: str, span: Span | None, hint: str | None = None) -> None:
    if amount > limit:
        labels = [(span, "")] if span else []
        raise LimitError(f"{what}: {amount:,} is past the limit of {limit:,}", labels, hint)
