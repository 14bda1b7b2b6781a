"""Reading JSON so that every value remembers where it stands, and an error can point at it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autograd_compiler.errors import CaseError, LimitError, Span

MAX_FILE_BYTES = 8 << 20
MAX_NESTING = 16  # a case needs three levels
MAX_VALUES = 200_000

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}\[\]]|[^\s{}\[\],:"]+', re.DOTALL)
_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Value:
    """A JSON value. An array holds a list of values, and an object a dict of them."""

    data: str | float | bool | None | list[Value] | dict[str, Value]
    span: Span
    key: Span | None = None  # of its name, if it is a member of an object

    def error(self, message: str, hint: str | None = None) -> CaseError:
        return CaseError(message, [(self.span, "")], hint)

    def key_error(self, message: str, hint: str | None = None) -> CaseError:
        return CaseError(message, [(self.key or self.span, "")], hint)

    def offsets(self) -> list[int]:
        """Where each character of this string stands in the file, and then its closing quote.

        An escape is one character: the string `"a\\nb"` at 10 gives [11, 12, 14, 15].
        """
        found = _CHARACTER.finditer(self.span.text, self.span.start + 1, self.span.stop)
        return [character.start() for character in found]


def read_document(path: Path) -> Value:
    text = _read_text(path)
    tokens = _tokens(str(path), text)
    try:
        json.loads(text, parse_int=float)  # as floats, since `int` refuses thousands of digits
    except json.JSONDecodeError as fault:
        place = Span(str(path), text, fault.pos, fault.pos + 1)
        cause = fault.msg.removesuffix(" at").removesuffix(" starting")
        raise CaseError("this is not valid JSON", [(place, cause)], _json_hint(fault)) from None
    stream = iter(tokens)
    return _value(next(stream), stream)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as fault:
        raise CaseError(f"cannot read {path}: {fault.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise LimitError(f"{path} is larger than a case file may be ({MAX_FILE_BYTES >> 20} MiB)")
    # A byte that is not Unicode is harmless in a comment, and is refused anywhere else.
    return data.decode(json.detect_encoding(data), errors="replace")


def _tokens(origin: str, text: str) -> list[Span]:
    """Brackets, strings and other scalars, within limits that keep the parser's stack shallow."""
    tokens: list[Span] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        tokens.append(Span(origin, text, *token.span()))
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth > MAX_NESTING:
            raise LimitError(f"the JSON nests more than {MAX_NESTING} deep", [(tokens[-1], "")])
        if len(tokens) > MAX_VALUES:
            raise LimitError(f"{origin} holds more than {MAX_VALUES} JSON values")
    return tokens


def _json_hint(fault: json.JSONDecodeError) -> str | None:
    before, after = fault.doc[: fault.pos].rstrip(), fault.doc[fault.pos :]
    if not fault.doc.strip():
        return "the file is empty"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; inside the kernel's text, `#` starts one"
    if after.startswith(("'", "“", "”", "‘")):
        return 'JSON strings take straight double quotes: "'
    if after.startswith(("\n", "\r")):
        return 'close the string on this line; "kernel" may be a list of lines'
    if "trailing comma" in fault.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        return "remove the comma after the last item"
    return None


def _value(first: Span, rest: Iterator[Span], key: Span | None = None) -> Value:
    """The value that starts at the token `first`, in text that is known to be valid."""
    word = _word(first)
    if word == "[":
        return Value([_value(token, rest) for token in _until("]", rest)], first, key)
    if word == "{":
        members: dict[str, Value] = {}
        for token in _until("}", rest):
            name = json.loads(_word(token))
            if name in members:
                places = [(members[name].key or token, "first here"), (token, "and again here")]
                raise CaseError(f"the key {_word(token)} is repeated", places, "keep one of them")
            members[name] = _value(next(rest), rest, token)
        return Value(members, first, key)
    return Value(json.loads(word, parse_int=int if len(word) < 100 else float), first, key)


def _until(closer: str, tokens: Iterator[Span]) -> Iterator[Span]:
    while _word(token := next(tokens)) != closer:
        yield token


def _word(token: Span) -> str:
    return token.text[token.start : token.stop]
