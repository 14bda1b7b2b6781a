"""Text to a syntax tree, by the grammar in kernel.lark."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import lark
from lark import Token

from autograd_compiler import limits
from autograd_compiler.errors import ProgramError, Span
from autograd_compiler.syntax import slips, tokens, tree
from autograd_compiler.syntax.tree import Phrase

_LONG_CHAIN = 16  # a longer sum or product becomes a balanced tree, so that it is not deep


def parse(text: str, origin: str) -> tree.Module:
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters in the kernel", None)
    text = tokens.as_typed(text)
    try:
        parsed = _parser().parse(text)
    except lark.UnexpectedCharacters as fault:
        start = fault.pos_in_stream or 0
        raise slips.explain(Span(origin, text, start, start + 1), set()) from None
    except lark.UnexpectedToken as fault:
        start, stop = fault.token.start_pos or 0, fault.token.end_pos or 0
        span = Span(origin, text, stop if fault.token.type == "$END" else start, stop)
        raise slips.explain(span, fault.accepts or fault.expected) from None
    try:
        module: tree.Module = _TreeBuilder(origin, text).transform(parsed)
    except lark.exceptions.VisitError as fault:
        raise fault.orig_exc from None
    return module


@cache
def library() -> tree.Module:
    """The definitions that any program can call."""
    return parse(Path(__file__).with_name("library.kernel").read_text("utf-8"), "<library>")


@cache
def _parser() -> lark.Lark:
    # A wheel holds the grammar inside the package; a checkout holds it beside the package.
    places = (folder / "grammar" / "kernel.lark" for folder in Path(__file__).parents[1:3])
    grammar = next(place for place in places if place.exists()).read_text(encoding="utf-8")
    return lark.Lark(
        grammar, parser="lalr", lexer="basic", postlex=tokens.InContext(), keep_all_tokens=True
    )


class _List(NamedTuple):
    """What stands between a pair of brackets."""

    kind: str
    span: Span
    items: tuple[Phrase, ...]


class _TreeBuilder(lark.visitors.Transformer_NonRecursive[Token, Any]):
    """A method for each rule of the grammar. It gets the rule's parts, punctuation included."""

    def __init__(self, origin: str, text: str) -> None:
        super().__init__(visit_tokens=False)
        self.origin, self.text = origin, text

    def span(self, *parts: Any) -> Span:
        first, last = parts[0], parts[-1]
        start = first.start_pos if isinstance(first, Token) else first.span.start
        stop = last.end_pos if isinstance(last, Token) else last.span.stop
        return Span(self.origin, self.text, start or 0, stop or 0)

    def _call_userfunc(self, node: Any, new_children: Any = None) -> Any:
        built = super()._call_userfunc(node, new_children)  # type: ignore[no-untyped-call]
        if isinstance(built, Phrase):
            hint = "give a part of it a statement of its own"
            limits.check(built.depth, limits.NESTING, "levels of nesting", built.span, hint)
            limits.check(built.length, limits.SOURCE_CHARACTERS, "operations", built.span, hint)
        return built

    def start(self, parts: list[Any]) -> tree.Module:
        functions: dict[str, tree.Function] = {}
        for item in parts[0]:
            if isinstance(item, tree.Function) and functions.setdefault(item.name, item) != item:
                labels = [(functions[item.name].span, "first here"), (item.span, "and again here")]
                raise ProgramError(f"`{item.name}` is defined twice", labels, "rename one")
        if statements := tuple(item for item in parts[0] if not isinstance(item, tree.Function)):
            return tree.Module(functions, tree.Function(statements[-1].span, "kernel", statements))
        if not functions:
            hint = "write a statement, such as `C[i,j] = A[i,k] * B[k,j];`"
            raise ProgramError(
                "the kernel is empty", [(Span(self.origin, self.text, 0, 0), "")], hint
            )
        return tree.Module(functions, list(functions.values())[-1])

    def body(self, parts: list[Any]) -> list[Any]:
        return [part for part in parts if not isinstance(part, Token)]

    parameters = body

    def assignment(self, parts: list[Any]) -> tree.Assignment:
        return tree.Assignment(self.span(*parts), tuple(parts[:-1:2]), parts[-1])

    def scan(self, parts: list[Any]) -> tree.Recurrence:
        span, body = self.span(*parts[:2]), parts[-2]
        for item in body:
            if not isinstance(item, tree.Assignment):
                kind = "def" if isinstance(item, tree.Function) else "scan"
                labels = [(item.span, ""), (span, "inside this")]
                raise ProgramError(f"a `scan` cannot hold a `{kind}`", labels, "move it out")
        if not body:
            raise ProgramError("this `scan` has no statement", [(span, "")])
        return tree.Recurrence(span, str(parts[1]), parts[2] == "reverse", tuple(body))

    def definition(self, parts: list[Any]) -> tree.Function:
        span, inputs, outputs, body = self.span(*parts[:2]), parts[-7], parts[-4], parts[-2]
        for item in body:
            if isinstance(item, tree.Function):
                labels = [(item.span, ""), (span, "inside this")]
                raise ProgramError("a `def` cannot hold a `def`", labels, "move it out")
        if not outputs:
            raise ProgramError("this `def` has no output", [(span, "")], "name one after `->`")
        sizes = parts[2].items if isinstance(parts[2], _List) else ()
        header = sizes, tuple(inputs), tuple(outputs)
        return tree.Function(span, str(parts[1]), tuple(body), True, *header)

    def parameter(self, parts: list[Any]) -> tree.Mention:
        typed = len(parts) > 2
        if typed and parts[-1] != "int":
            hint = "the only type is `int`; any other tensor has the kernel's data type"
            raise ProgramError(f"unknown type `{parts[-1]}`", [(self.span(parts[-1]), "")], hint)
        mention = self.tensor(parts[:-2] if typed else parts)
        mention.integer = typed
        return mention

    def tensor(self, parts: list[Any]) -> tree.Mention:
        lists = {part.kind: _without_ranges(part) for part in parts[1:]}
        span, shape, subscripts = self.span(*parts), lists.get("<"), lists.get("[")
        limits.check(max(len(shape or ()), len(subscripts or ())), limits.RANK, "axes", span)
        return tree.Mention(span, subscripts or (), str(parts[0]), shape, subscripts is not None)

    def shape(self, parts: list[Any]) -> _List:
        return _List(str(parts[0]), self.span(*parts), tuple(self.body(parts)))

    subscripts = arguments = shape

    def range(self, parts: list[Any]) -> tree.Binder:
        return tree.Binder(self.span(*parts), (parts[2], parts[4]), str(parts[0]))

    def number(self, parts: list[Any]) -> tree.Number:
        text, span = str(parts[0]), self.span(*parts)
        if math.isinf(float(text)):
            raise ProgramError("this number is too large", [(span, "")], "infinity is `inf`")
        is_integer = text.isdigit() and float(text) < limits.INTEGER
        return tree.Number(span, (), int(text.lstrip("0") or 0) if is_integer else float(text))

    def call(self, parts: list[Any]) -> tree.Call:
        return tree.Call(self.span(*parts), _without_ranges(parts[1]), str(parts[0]))

    def reduction(self, parts: list[Any]) -> tree.Reduction:
        name, indices, body = parts
        binders = []
        for item in indices.items:
            if index := tree.bare_name(item):
                item = tree.Binder(item.span, (), index)
            if not isinstance(item, tree.Binder):
                hint = "write `sum[k](…)` or `sum[k in 0:3](…)`; a product needs its `*`"
                raise ProgramError("expected the name of an index", [(item.span, "")], hint)
            binders.append(item)
        if not binders or len(body.items) != 1:
            labels = [(self.span(*parts), "")]
            raise ProgramError(
                "a reduction takes indices and one value", labels, "write `sum[k](X[k])`"
            )
        return tree.Reduction(self.span(*parts), _without_ranges(body), str(name), tuple(binders))

    def group(self, parts: list[Any]) -> tree.Group:
        return tree.Group(self.span(*parts), (parts[1],))

    def signed(self, parts: list[Any]) -> Phrase:
        operand: Phrase = parts[1]
        if parts[0] == "+":
            return operand
        return tree.Operator(self.span(*parts), (operand,), "neg" if parts[0] == "-" else "!")

    negation = signed

    def power(self, parts: list[Any]) -> Phrase:
        return _join(*parts)

    def comparison(self, parts: list[Any]) -> Phrase:
        pairs = zip(pairwise(parts[::2]), parts[1::2], strict=True)
        links = [_join(left, op, right) for (left, right), op in pairs]
        return _chain(links, ["&&"] * (len(links) - 1))

    def sum(self, parts: list[Any]) -> Phrase:
        return _chain(parts[::2], [str(op) for op in parts[1::2]])

    product = conjunction = expression = sum


def _without_ranges(brackets: _List) -> tuple[Phrase, ...]:
    for item in brackets.items:
        if isinstance(item, tree.Binder):
            hint = f"only a reduction has one: `sum[{item.span.source}](…)`"
            raise ProgramError("a range cannot stand here", [(item.span, "")], hint)
    return brackets.items


def _join(left: Phrase, op: str, right: Phrase) -> Phrase:
    return tree.Operator(left.span.through(right.span), (left, right), str(op))


def _chain(operands: Sequence[Phrase], ops: Sequence[str]) -> Phrase:
    """Left to right; but a long `a - b - c + d` is `(a - b) - (c - d)`."""
    if len(ops) < _LONG_CHAIN or not {"/", "//", "%", "&&"}.isdisjoint(ops):
        result = operands[0]
        for op, operand in zip(ops, operands[1:], strict=True):
            result = _join(result, op, operand)
        return result
    half = len(operands) // 2
    op, rest = ops[half - 1], ops[half:]
    if op == "-":
        rest = ["+" if sign == "-" else "-" for sign in rest]
    return _join(_chain(operands[:half], ops[: half - 1]), op, _chain(operands[half:], rest))
