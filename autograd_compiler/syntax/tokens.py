"""Between text and grammar: what a pasted character stands for, and what a token is in context."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lark import Token
from lark.lark import PostLex

# What word processors, PDFs and web pages put in place of what was typed.
_PASTED = str.maketrans(
    {
        **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060\u00ad", ""),
        **dict.fromkeys("\r\u0085\u2028\u2029", "\n"),
        **dict.fromkeys("\u2010\u2011\u2013\u2212", "-"),
        **dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "*"),
        "\u2264": "<=",
        "\u2265": ">=",
        "\u2260": "!=",
        "\u2192": "->",
    }
)

_IN_SHAPES = {"+", "-", "*", "/", "//", "%", "**", ",", "(", ")"}


def as_typed(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_PASTED)


class InContext(PostLex):
    """Marks keywords and the brackets of shapes, so that `in`, `scan` and `def` stay names."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        on_left = True
        for place, token in enumerate(tokens):
            after_name = place > 0 and tokens[place - 1].type == "NAME"
            following = tokens[place + 1] if place + 1 < len(tokens) else Token("$END", "")
            opens = token in ("def", "scan") and following.type == "NAME" and following != "in"
            joins = token == "in" or token == "reverse" and following == "{"
            if opens or after_name and joins:
                token.type = token.upper()
            elif after_name and token == "<" and (end := _end_of_shape(tokens, place, on_left)):
                token.type = "OPEN_SHAPE"
                last = tokens[end]
                tokens[end] = last.update("CLOSE_SHAPE", ">")
                if last == ">=":  # S<1>= …
                    tokens.insert(end + 1, last.update("EQUAL", "="))
            if token in ("=", ";", "{", "}"):
                on_left = token != "="
            yield token


def _end_of_shape(tokens: Sequence[Token], start: int, on_left: bool) -> int | None:
    """Where the shape that opens at `start` closes, if it is one.

    In `select(i < 8, a, j > 2)` it is not, since an operand follows the `>`.
    """
    depth = 0
    for place in range(start + 1, len(tokens)):
        token = tokens[place]
        if depth == 0 and (token == ">" or token == ">=" and on_left):
            following = tokens[place + 1] if place + 1 < len(tokens) else Token("$END", "")
            is_operand = following.type in ("NAME", "NUMBER") or following in ("(", "!")
            is_scalar = place - start < 3 and tokens[place - 1] in ("<", "1")
            is_signed = following in ("+", "-") and not is_scalar
            return place if on_left or not (is_operand or is_signed) else None
        depth += (token == "(") - (token == ")")
        if depth < 0 or not (token.type in ("NAME", "NUMBER") or token in _IN_SHAPES):
            break
    return None
