"""The errors that users see: a cause, the line with a caret under it, and a way to mend it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """The characters `start:stop` of `text`, which came from `origin` (a path, or `<kernel>`)."""

    origin: str
    text: str
    start: int
    stop: int

    def render(self, label: str = "") -> str:
        line_start = self.text.rfind("\n", 0, self.start) + 1
        line = self.text[line_start:].partition("\n")[0]
        number, column = self.text.count("\n", 0, self.start) + 1, self.start - line_start
        carets = "^" * max(1, min(self.stop - line_start, len(line)) - column)
        margin = " " * len(str(number))
        return (
            f"{margin}--> {self.origin}:{number}:{column + 1}\n"
            f"{number} | {line}\n"
            f"{margin} | {' ' * column}{carets} {label}".rstrip()
        )


class Error(Exception):
    """The base of every fault in a program, its arguments or its surroundings."""

    def __init__(
        self, message: str, labels: Sequence[tuple[Span, str]] = (), hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.labels, self.hint = message, tuple(labels), hint

    def __str__(self) -> str:
        places = [span.render(label) for span, label in self.labels]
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
