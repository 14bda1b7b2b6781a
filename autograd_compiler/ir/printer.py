"""Programs as text that a person would write, and that parses back to the same numbers.

A program prints in `def` form. Whatever the reader would infer rightly is left out: a shape, a
range, a `sum`. `notation` makes those choices; this file spells them. Text that `shortening` cannot
bring below the limit on a kernel's length prints as `...`.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from enum import IntEnum

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import notation
from autograd_compiler.ir.expr import Axis, Expr, Tensor
from autograd_compiler.ir.index import Atom, Index
from autograd_compiler.ir.points import sizes_in
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.ir.shortening import UNREADABLE, Measures, shortened

_WIDTH = 100
_INDENT = "    "
_UNPARSABLE = limits.SOURCE_CHARACTERS // 2  # operations, each with a sign and an operand


class Level(IntEnum):
    """How tightly a piece of text binds, as in Python."""

    OR = 0
    AND = 1
    NOT = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    SIGN = 6
    POWER = 7
    ATOM = 8


Text = tuple[str, Level]

_INFIX = {
    "||": (" || ", Level.OR),
    "+": (" + ", Level.SUM),
    "-": (" - ", Level.SUM),
    "truncating_divide": ("/", Level.PRODUCT),
    **{op: (op, Level.PRODUCT) for op in ("*", "/", "//", "%")},
}


def print_program(program: Program) -> str:
    program = notation.with_plain_names(shortened(program))
    printer = Printer(reserved={*program.sizes, *notation.CONSTANTS})
    shapes = {tensor.name: tensor.shape for tensor in program.inputs}
    reshaped = {t.name for t in program.outputs if shapes.get(t.name, t.shape) != t.shape}
    inputs, outputs = (
        ", ".join(printer.parameter(tensor, tensor.name in reshaped) for tensor in tensors)
        for tensors in (program.inputs, program.outputs)
    )
    in_shapes = sizes_in(*program.inputs, *program.outputs)
    others = [name for name in program.sizes if name not in in_shapes]
    name = program.name + (f"<{','.join(others)}>" if others else "")
    header = f"def {name}({inputs}) -> {outputs} {{"
    if len(header) > _WIDTH:
        header = f"def {name}({inputs})\n{_INDENT * 2}-> {outputs} {{"
    shaped = set(program.outputs)
    lines = [line for node in program.statements for line in printer.statement(node, shaped)]
    return "\n".join([header, *(_INDENT + line for line in lines), "}"])


def print_statement(statement: Statement) -> str:
    """For a comment or a message, so a very long right side is left out."""
    return "\n".join(Printer(longest=UNREADABLE).statement(statement, ()))


def print_expr(value: Expr) -> str:
    return Printer(longest=UNREADABLE).expr(value)


def print_index(index: Index) -> str:
    return Printer().index(index)


def print_shape(shape: Iterable[Index]) -> str:
    return f"<{','.join(print_index(extent).replace(' ', '') for extent in shape)}>"


class Printer:
    """`latex` subclasses this, so each kind of text is spelt by a method of its own."""

    def __init__(
        self, reserved: Container[str] = notation.CONSTANTS, longest: int = _UNPARSABLE
    ) -> None:
        self.reserved = reserved  # a scalar tensor with one of these names needs `<>`
        self.longest, self.measures = longest, Measures()
        self.texts: dict[Expr, Text] = {}

    def parameter(self, tensor: Tensor, needs_shape: bool) -> str:
        is_plain = not (tensor.shape or needs_shape or tensor.name in self.reserved)
        shape = "" if is_plain else print_shape(tensor.shape)
        return tensor.name + shape + (": int" if tensor.integer else "")

    def statement(self, node: Statement, shaped: Container[Tensor]) -> list[str]:
        needy = notation.needing_shapes(node)
        lines = [
            self.definition(part, part.tensor in needy and part.tensor not in shaped)
            for part in node.definitions
        ]
        return self.scan(node, lines) if isinstance(node, Scan) else lines

    def scan(self, node: Scan, lines: list[str]) -> list[str]:
        opening = f"scan {node.index}{' reverse' if node.reverse else ''} {{"
        return [opening, *(_INDENT + line for line in lines), "}"]

    def definition(self, node: Definition, with_shape: bool) -> str:
        left = self.expr(node.element)
        if with_shape:
            left = f"{node.tensor.name}{print_shape(node.tensor.shape)}[{','.join(node.indices)}]"
        if self.is_too_long(node.body):
            return f"{left} = {self.expr(node.body)};"
        right = self.expr(notation.with_implicit_sums(node))
        if node.tensor.integer != notation.reads_as_integer(node.body):
            right = f"int({right})" if node.tensor.integer else f"1.0*({right})"
        return f"{left} = {right};"

    def is_too_long(self, node: Expr) -> bool:
        return self.measures[node][0] > self.longest

    def expr(self, node: Expr, least: int = Level.OR) -> str:
        if self.is_too_long(node):
            return "..."
        if node not in self.texts:
            self.texts[node] = self.expr_text(node)
        return self.bound_at(self.texts[node], least)

    def index(self, node: Index, least: int = Level.OR) -> str:
        return self.bound_at(self.index_text(node), least)

    def bound_at(self, text: Text, least: int) -> str:
        return text[0] if text[1] >= least else self.bracket(text[0])

    def expr_text(self, node: Expr) -> Text:
        match node:
            case ex.Const(value):
                return self.number(value)
            case ex.IndexValue(index):
                return self.index_text(index)
            case ex.Read(tensor, subscripts):
                return self.read(tensor, subscripts), Level.ATOM
            case ex.Reduce():
                return self.reduction(node)
            case ex.Constraint() | ex.Apply("&&") | ex.Apply("!", (ex.Constraint(_, True),)):
                parts = [self.conjunct(part) for part in notation.chained(node)]
                if len(parts) == 1:
                    return parts[0]
                texts = [self.bound_at(part, Level.NOT) for part in parts]
                return self.symbol(" && ").join(texts), Level.AND
            case ex.Apply("select", (condition, read, fill)) if notation.is_pad(condition, read):
                return self.call("pad", [self.expr(read), self.expr(fill)])
        assert isinstance(node, ex.Apply)
        return self.operation(node.op, notation.kept_real(node.op, node.args))

    def operation(self, op: str, args: Sequence[Expr]) -> Text:
        if op == "neg":
            # -(a*b) equals (-a)*b, which is how it reads back; -(a//b) is not (-a)//b.
            loose = notation.is_product(args[0])
            text = self.expr(args[0], Level.PRODUCT if loose else Level.POWER)
            if text.startswith("-"):
                text = self.bracket(text)
            return f"-{text}", Level.PRODUCT if loose else Level.SIGN
        if op == "!":
            return self.symbol("!") + self.expr(args[0], Level.ATOM), Level.NOT
        if op in ("<", "<=", ">", ">=", "==", "!="):
            sides = [self.expr(side, Level.SUM) for side in args]
            return self.symbol(f" {op} ").join(sides), Level.COMPARISON
        if op == "**":
            return self.power(*notation.with_whole_numbers(args))
        if op in _INFIX:
            return self.infix(op, *notation.with_whole_numbers(args))
        return self.call(op, [self.expr(arg) for arg in args])

    def infix(self, op: str, left: Expr, right: Expr) -> Text:
        spelling, level = _INFIX[op]
        second = self.expr(right, level + 1)
        if second.startswith("-"):
            second = self.bracket(second)
        return self.expr(left, level) + self.symbol(spelling) + second, level

    def power(self, base: Expr, exponent: Expr) -> Text:
        return f"{self.expr(base, Level.ATOM)}**{self.expr(exponent, Level.SIGN)}", Level.POWER

    def conjunct(self, part: Expr | notation.Comparison) -> Text:
        if isinstance(part, Expr):
            return self.expr_text(part)
        words = [
            self.symbol(f" {word} ") if isinstance(word, str) else self.index(word) for word in part
        ]
        return "".join(words), Level.COMPARISON

    def reduction(self, node: ex.Reduce) -> Text:
        if not node.axes:
            return self.expr_text(node.body)
        axes = [
            axis.name if notation.range_is_inferred(node, axis) else self.range(axis)
            for axis in node.axes
        ]
        joint = ", " if any(" " in axis for axis in axes) else ","
        return f"{node.op}[{joint.join(axes)}]({self.expr(node.body)})", Level.ATOM

    def range(self, axis: Axis) -> str:
        return f"{axis.name} in {self.index(axis.start)}:{self.index(notation.written_stop(axis))}"

    def read(self, tensor: Tensor, subscripts: Sequence[Index]) -> str:
        if not subscripts:
            return tensor.name + ("<>" if tensor.name in self.reserved else "")
        texts = [self.index(subscript) for subscript in subscripts]
        return f"{tensor.name}[{(', ' if any(' ' in t for t in texts) else ',').join(texts)}]"

    def number(self, value: float) -> Text:
        if math.isnan(value):
            return self.operation("-", (ex.Const(math.inf),) * 2)
        text = self.symbol("pi" if abs(value) == math.pi else repr(abs(value)))
        return (f"-{text}", Level.SIGN) if math.copysign(1, value) < 0 else (text, Level.ATOM)

    def index_text(self, node: Index) -> Text:
        if isinstance(node.atom, ix.Checked):  # whoever reads the text puts the check back
            return self.index_text(node.atom.index)
        ordered = sorted(node.terms, key=lambda term: (not term[0].free, -abs(term[1])))
        terms = [(n < 0, self.multiple(atom, abs(n))) for atom, n in ordered]
        if node.offset or not terms:
            terms.append((node.offset < 0, (str(abs(node.offset)), Level.ATOM)))
        # Something positive goes first: `3 - i`, not `-i + 3`.
        first = next((n for n, (negative, _) in enumerate(terms) if not negative), 0)
        negative, (text, level) = terms.pop(first)
        if negative:
            plain = not ordered or not isinstance(ordered[0][0], ix.Quotient | ix.Remainder)
            text = "-" + self.bound_at((text, level), Level.PRODUCT if plain else Level.ATOM)
            level = min(level, Level.SIGN)
        for negative, term in terms:
            text += (" - " if negative else " + ") + self.bound_at(term, Level.PRODUCT)
        return text, Level.SUM if terms else level

    def multiple(self, atom: Atom, times: int) -> Text:
        factors = atom.factors if isinstance(atom, ix.Product) else (atom,)
        if times == 1 and len(factors) == 1:
            return self.atom(atom)
        texts = [self.bound_at(self.atom(factor), Level.POWER) for factor in factors]
        return self.symbol("*").join([str(times)] * (times != 1) + texts), Level.PRODUCT

    def atom(self, node: Atom) -> Text:
        match node:
            case ix.Var(name) | ix.Size(name):
                return self.name(name), Level.ATOM
            case ix.Quotient(dividend, divisor) | ix.Remainder(dividend, divisor):
                op = "//" if isinstance(node, ix.Quotient) else "%"
                return self.infix(op, ex.IndexValue(dividend), ex.IndexValue(divisor))
            case ix.Extreme(op, left, right):
                return self.call(op, [self.index(left), self.index(right)])
            case ix.Checked(index, _):
                return self.index(index, Level.ATOM), Level.ATOM
            case ix.Lookup(ex.Read(tensor, subscripts)) if tensor.integer and subscripts:
                return self.read(tensor, subscripts), Level.ATOM
        assert isinstance(node, ix.Lookup)
        return self.call("int", [self.expr(node.value)])

    def call(self, function: str, args: Sequence[str]) -> Text:
        return f"{function}({', '.join(args)})", Level.ATOM

    def bracket(self, text: str) -> str:
        return f"({text})"

    def name(self, name: str) -> str:
        return name

    def symbol(self, text: str) -> str:
        return text
