"""Syntax errors, explained: most are habits from Python, C or paper."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import replace

from autograd_compiler.errors import ProgramError, Span
from autograd_compiler.ir.ops import REDUCTIONS

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_STATEMENT = re.compile(r"\w+\s*(<[^<>]*>\s*)?(\[[^=;]*\]\s*)?=(?!=)|scan |def ")
_UPDATE = re.compile(r"(\*\*|//|[-+*/%])=")
_REDUCTION = re.compile(rf"\b({'|'.join(REDUCTIONS)})\s*\[[^][]*\]$")
_CHOICE = "choose with `select(condition, a, b)`"
_COMMENT = "a comment starts with `#`"
_LOOP = "there are no loops: a statement holds for every value of its indices"

# What stands at the caret, and what to type instead.
_HABITS = {
    r"\^": "write a power as `x**2`",
    r"[\u00b2\u00b3\u00b9\u2070-\u2079]+": "write a power as `x**2`",
    r"@": "write a matrix product with indices: `C[i,j] = A[i,k] * B[k,j]`",
    r"and\b|&(?!&)": "write `&&`",
    r"or\b|\|(?!\|)": "write `||` for `or`, and `abs(x)` for `|x|`",
    r"~": "write `!`",
    r"\?|if\b|else\b": _CHOICE,
    r"for\b": _LOOP,
    r"//|/\*|%": _COMMENT,
    r":=|<-|\u2190": "assign with `=`",
    r"\.\.\.?": "write each index out",
    r"\.\w+": "a function has no prefix, as in `exp(x)`; transpose with indices, as in `A[j,i]`",
    r"['\"`\u2018\u2019\u201c\u201d]": "a kernel holds no quotes or primes",
    r"\\": "a line break is a space, and needs no `\\`",
    r"[\u03a3\u2211]": "write `sum[k](…)`",
}
_WORDS_BEFORE = {
    "not": "write `!`",
    "for": _LOOP,
    "if": _CHOICE,
    "return": "name the outputs in the header: `def f(X) -> Y { … }`",
}


def explain(span: Span, expected: set[str]) -> ProgramError:
    """The error for the unexpected text at `span`. `expected` is the tokens that could be there."""
    code = re.sub(r"#[^\n]*", lambda comment: " " * len(comment[0]), span.text)
    before, found = code[: span.start].rstrip(), code[span.start : span.stop]
    if habit := _habit(code, before, span.start):
        start, stop, hint = habit
        span = replace(span, start=start, stop=stop)
        return ProgramError(f"unexpected {_describe(span)}", [(span, "")], hint)

    opened = _open_brackets(before)
    inside = before[opened[-1]] if opened else ""
    is_next = _STATEMENT.match(code, span.start)
    has_ended = "NUMBER" not in expected and (is_next or found in (";", ")", "]", "}"))
    if inside and (not found or has_ended and inside != "{" and found != _BRACKETS[inside]):
        opening = replace(span, start=opened[-1], stop=opened[-1] + 1)
        labels = [(opening, "opened here"), (span, f"expected `{_BRACKETS[inside]}`")]
        return ProgramError(f"this `{inside}` is never closed", labels)
    if is_next and "SEMICOLON" in expected:
        end = replace(span, start=len(before), stop=len(before) + 1)
        return ProgramError("a `;` is missing between two statements", [(end, "add it here")])
    advice = _advice(found, before, inside, expected)
    return ProgramError(f"unexpected {_describe(span)}", [(span, "")], advice)


def _habit(code: str, before: str, start: int) -> tuple[int, int, str] | None:
    """Where another language's notation stands, at the caret or just before, and what to type."""
    if update := _UPDATE.match(code, start):
        left = " ".join(re.split(r"[;{}]", before)[-1].split())
        hint = f"write `{left} = {left} {update[1]} …`"
        if update[1] == "+":
            hint += ", or just `=`: an index that is only on the right is summed anyway"
        return *update.span(), hint
    for pattern, hint in _HABITS.items():
        is_operator = hint is _COMMENT and before[-1:] not in ";{}"
        if not is_operator and (habit := re.compile(pattern).match(code, start)):
            return *habit.span(), hint
    word = re.split(r"\W", before[-40:])[-1]
    if word in _WORDS_BEFORE:
        return len(before) - len(word), len(before), _WORDS_BEFORE[word]
    return None


def _advice(found: str, before: str, inside: str, expected: set[str]) -> str | None:
    previous = before[-1:]
    is_operand = found[:1].isalnum() or found[:1] in ("_", "(")
    cases = {
        "names and operators are ASCII; only a comment may hold more": not found.isascii(),
        "put every subscript in one pair of brackets: `A[i,j]`": previous + found == "][",
        "only a name takes subscripts: assign this to a tensor first": previous + found == ")[",
        "there are no slices: write `X[i+1]`, or `sum[k in 0:3](…)`": inside + found == "[:",
        "compare with `==`; arguments have no keywords": inside + found in ("(=", "[="),
        "subscripts go in square brackets: `C[i,j] = …`": found == "(" and "EQUAL" in expected,
        "a number has no suffix": found in ("f", "F") and previous in "0123456789.",
        "a reduction's value goes in parentheses: `sum[k](…)`": (
            is_operand and bool(_REDUCTION.search(before[-80:]))
        ),
        "an operator is missing before it; a product needs `*`": is_operand and "STAR" in expected,
        "a statement reads `tensor[indices] = value;`": "EQUAL" in expected,
        "`!` binds loosely, as Python's `not` does: write `(!a)`": (
            found == "!" and "NUMBER" in expected
        ),
        "a value should stand here": "NUMBER" in expected,
        "the shapes say how many steps there are, as in `scan t { H<10>[t] = … }`": (
            found == "in" and "LBRACE" in expected
        ),
        "write `def f(X, W) -> Y { … }` or `scan t { … }`": bool({"LBRACE", "ARROW"} & expected),
        "nothing is open for it to close": found in _BRACKETS.values() and not inside,
    }
    return next((advice for advice, applies in cases.items() if applies), None)


def _describe(span: Span) -> str:
    text = span.text[span.start : span.stop]
    if not text:
        return "end of the text"
    if text.isascii() and text.isprintable():
        return f"`{text}`"
    return f"character U+{ord(text[0]):04X} {unicodedata.name(text[0], '')}".rstrip()


def _open_brackets(code: str) -> list[int]:
    opened: list[int] = []
    for bracket in re.finditer(r"[][(){}]", code):
        if bracket[0] in _BRACKETS:
            opened.append(bracket.start())
        elif opened:
            opened.pop()
    return opened
