"""Laying out lines of C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

WIDTH = 100
INDENT = "    "
# A line may break after a comma, or before an operator that stands between spaces.
_PIECES = re.compile(r'(?:"[^"]*"|[^ ]|(?<!,) (?![-+*/%?:&|<>=!]+ ))+')


def wrap(line: str, depth: int = 0) -> list[str]:
    lines = [INDENT * depth + line]
    if len(lines[0]) > WIDTH:
        first, *rest = _PIECES.findall(line)
        lines = [INDENT * depth + first]
        for piece in rest:
            if len(lines[-1]) + len(piece) < WIDTH:
                lines[-1] += " " + piece
            else:
                lines.append(INDENT * (depth + 2) + piece)
    return lines


def indented(*lines: str) -> list[str]:
    return [part for line in lines for part in wrap(line, 1)]


def comment(text: str) -> list[str]:
    """Lines that stay a comment whatever the text holds: no trigraph, splice or control code."""
    lines = [re.sub(r"[^ -~]|\\|\?(?=\?)", " ", line) for line in text.splitlines()]
    return [f"// {part}" for line in lines for part in textwrap.wrap(line, WIDTH - 12)]


def call(name: str, *arguments: str) -> str:
    return f"{name}({', '.join(arguments)})"


def heading(result: str, name: str, parameters: Iterable[str]) -> str:
    return f"{result} {name}({', '.join(parameters) or 'void'})"


def function(heading: str, body: Iterable[str]) -> str:
    return "\n".join([*wrap(f"{heading} {{"), *body, "}"])


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part) + "\n"
