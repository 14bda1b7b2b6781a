"""The errors that users see: a cause, the line with a caret under it, and a way to mend it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_WIDTH = 120  # a longer line is shown only around the caret


@dataclass(frozen=True)
class Span:
    """The characters `start:stop` of `text`, which came from `origin` (a path, or `<kernel>`)."""

    origin: str
    text: str = field(repr=False)
    start: int
    stop: int

    @property
    def source(self) -> str:
        """The characters themselves, on one line and without comments."""
        lines = self.text[self.start : self.stop].split("\n")
        return " ".join(word for line in lines for word in line.partition("#")[0].split())

    def through(self, last: Span) -> Span:
        return Span(self.origin, self.text, self.start, last.stop)

    def render(self, label: str = "") -> str:
        line_start = self.text.rfind("\n", 0, self.start) + 1
        line = self.text[line_start:].partition("\n")[0]
        number, column = self.text.count("\n", 0, self.start) + 1, self.start - line_start
        place = f"{self.origin}:{number}:{column + 1}"
        if len(line) > _WIDTH and column > _WIDTH // 2:
            line, column = "..." + line[column - _WIDTH // 2 :], _WIDTH // 2 + 3
        if len(line) > _WIDTH:
            line = line[:_WIDTH] + "..."
        line = "".join(letter if letter.isprintable() else " " for letter in line).rstrip()
        carets = "^" * max(1, min(self.stop - self.start, len(line) - column))
        margin = " " * len(str(number))
        return (
            f"{margin}--> {place}\n"
            f"{number} | {line}\n"
            f"{margin} | {' ' * column}{carets} {label}".rstrip()
        )


Label = tuple[Span, str]


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if any is near."""
    from difflib import get_close_matches

    spellings = {candidate.lower(): candidate for candidate in known if candidate != name}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return f"did you mean `{spellings[nearest[0]]}`?" if nearest else None


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


class Error(Exception):
    """The base of every fault in a program, its arguments or its surroundings."""

    def __init__(self, message: str, labels: Sequence[Label] = (), hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.labels, self.hint = message, tuple(labels), hint

    def __str__(self) -> str:
        places: list[str] = []
        shown = None
        for span, label in self.labels:
            place, line, carets = span.render(label).split("\n", 2)
            places += [carets] if (span.origin, line) == shown else [place, line, carets]
            shown = span.origin, line
        return "\n".join([self.message, *places, *([f"help: {self.hint}"] if self.hint else [])])


class ProgramError(Error):
    """The text of a kernel is wrong."""


class CaseError(Error):
    """A case file is wrong."""


class ArgumentError(Error):
    """A call's arguments do not fit the kernel."""


class LimitError(Error):
    """The input is past a stated limit."""


class ToolchainError(Error):
    """The C compiler is missing or failed."""
