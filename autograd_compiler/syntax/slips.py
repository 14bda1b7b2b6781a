"""Syntax errors, explained: most are habits from Python, C or paper."""

from __future__ import annotations

import re
import unicodedata

from autograd_compiler.errors import ProgramError, Span

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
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
_WORDS_BEFORE = {"not": "write `!`", "for": _LOOP, "if": _CHOICE, "return": "name the outputs "
                 "in the header: `def f(X) -> Y { … }`"}  # fmt: skip


def explain(span: Span, expected: set[str]) -> ProgramError:
    """The error for the unexpected text at `span`. `expected` is the tokens that could be there."""
    code = re.sub(r"#[^\n]*", lambda comment: " " * len(comment[0]), span.text)
    before, found = code[: span.start].rstrip(), code[span.start : span.stop]

    def at(start: int, stop: int) -> Span:
        return Span(span.origin, span.text, start, stop)

    def unexpected(hint: str | None, place: Span = span) -> ProgramError:
        return ProgramError(f"unexpected {_describe(place)}", [(place, "")], hint)

    if update := re.compile(r"(\*\*|//|[-+*/%])=").match(code, span.start):
        left = re.split(r"[;{}]", before)[-1].strip()
        hint = f"write `{left} = {left} {update[1]} …`"
        if update[1] == "+":
            hint += ", or just `=`: an index that is only on the right is summed anyway"
        return unexpected(hint, at(*update.span()))
    for pattern, hint in _HABITS.items():
        is_operator = hint is _COMMENT and before[-1:] not in ";{}"
        if not is_operator and (habit := re.compile(pattern).match(code, span.start)):
            return unexpected(hint, at(*habit.span()))
    word = re.search(r"\w*$", before[-40:])
    if word and word[0] in _WORDS_BEFORE:
        return unexpected(_WORDS_BEFORE[word[0]], at(len(before) - len(word[0]), len(before)))
    if not found.isascii():
        return unexpected("names and operators are ASCII; only a comment may hold other characters")

    opened = _open_brackets(before)
    inside = before[opened[-1]] if opened else ""
    is_operand = found[:1].isalnum() or found[:1] in ("_", "(")
    starts_statement = re.compile(r"\w+\s*(<[^<>]*>)?\s*(\[[^=;]*\])?\s*=(?!=)|scan |def ")
    is_next = starts_statement.match(code, span.start)
    if (
        inside in ("(", "[")
        and (is_next or found in ("", ";", ")", "]", "}"))
        or inside
        and not found
    ):
        if _BRACKETS[inside] != found:
            labels = [(at(opened[-1], opened[-1] + 1), "opened here"), (span, "")]
            labels[1] = span, f"expected `{_BRACKETS[inside]}`"
            if not found or "NUMBER" not in expected:
                return ProgramError(f"this `{inside}` is never closed", labels)
    if "SEMICOLON" in expected and "NAME" not in expected and is_next:
        end = at(len(before), len(before) + 1)
        return ProgramError("a `;` is missing between two statements", [(end, "add it here")])
    if found == "[" and before.endswith("]"):
        return unexpected("put every subscript in one pair of brackets: `A[i,j]`")
    if found == ":" and inside == "[":
        return unexpected(
            "there are no slices: shift an index, as in `X[i+1]`, or write a range, as in `sum[k in 0:3](…)`"
        )
    if found == "=" and inside in ("(", "["):
        return unexpected("compare with `==`; arguments have no keywords")
    if found == "(" and "EQUAL" in expected:
        return unexpected("subscripts go in square brackets: `C[i,j] = …`")
    if found == "[" and before.endswith(")"):
        return unexpected("only a name takes subscripts: assign this to a tensor first")
    if found in ("f", "F") and before[-1:] in "0123456789." and len(before) == span.start:
        return unexpected("a number has no suffix: it takes the kernel's data type")
    if is_operand and "STAR" in expected:
        return unexpected("an operator is missing before it; a product needs its `*`")
    if "EQUAL" in expected and inside in ("", "{"):
        return unexpected("a statement reads `tensor[indices] = value;`")
    if "NUMBER" in expected:
        return unexpected("a value should stand here")
    if "LBRACE" in expected or "__ANON_0" in expected:
        return unexpected("write `def f(X, W) -> Y { … }` or `scan t { … }`")
    return unexpected(None)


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
