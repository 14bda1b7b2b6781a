"""Values and indices as C expressions."""

from __future__ import annotations

from math import isinf, isnan

import numpy as np

from autograd_compiler.emit.library import Library, mask_name, type_name
from autograd_compiler.emit.names import Names
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import nonnegative
from autograd_compiler.ir.expr import Axis, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.lower.loops import (
    Cell,
    Element,
    Integer,
    Kind,
    Number,
    Operation,
    Type,
    Value,
    Variable,
    addresses,
)

# How tightly an expression binds. Logic and comparisons share a level, so they get brackets.
CHOICE, TEST, SUM, PRODUCT, UNARY, ATOM = range(6)
Text = tuple[str, int]

_INFIX = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LIBRARY_NAMES = {"**": "pow", "//": "floor_divide", "%": "modulo"}


class Speller:
    """Spells the expressions of one function, and notes what they use from outside it."""

    def __init__(self, library: Library, names: Names) -> None:
        self.library, self.names = library, names
        self.dtype = library.dtype
        self.ranges: dict[str, Axis] = {}
        self.read: set[str] = set()  # the variables
        self.used: dict[str, Tensor | None] = {}  # by identifier: a buffer, or None for an integer

    def type(self, type: Type) -> str:
        kind, lanes = type
        if lanes > 1:
            self.library.function("types", lanes)
            return (type_name if kind is Kind.REAL else mask_name)(self.dtype, lanes)
        scalars = {Kind.WIDE: "double", Kind.INTEGER: "int64_t", Kind.TRUTH: "int"}
        return scalars.get(kind, self.dtype)

    def element_type(self, buffer: Tensor) -> str:
        return "int64_t" if buffer.integer else self.dtype

    def buffer(self, buffer: Tensor) -> str:
        self.used[name := self.names.buffer(buffer)] = buffer
        return name

    def integer(self, atom: ix.Var | ix.Size) -> str:
        name = (self.names.size if isinstance(atom, ix.Size) else self.names.variable)(atom.name)
        self.used[name] = None
        return name

    def value(self, value: Value, at_least: int = CHOICE) -> str:
        return _bracket(self._value(value), at_least)

    def index(self, index: Index, at_least: int = CHOICE) -> str:
        return _bracket(self._index(index), at_least)

    def _value(self, value: Value) -> Text:
        match value:
            case Number(number):
                text = self._number(number)
                return text, UNARY if text[0] in "-(" else ATOM
            case Integer(index):
                return self._index(index)
            case Variable(name, _):
                self.read.add(spelt := self.names.variable(name))
                return spelt, ATOM
            case Cell(buffer, offset):
                return f"{self.buffer(buffer)}[{self.index(offset)}]", ATOM
            case Element(whole, position, _):
                return f"{self.value(whole, ATOM)}[{self.index(position)}]", ATOM
        assert isinstance(value, Operation)
        return self._operation(value)

    def _number(self, number: float) -> str:
        if self.dtype == "int":
            whole = 0 if isnan(number) else int(min(max(number, -(2.0**31)), 2.0**31 - 1))
            return "INT32_MIN" if whole == -(2**31) else str(whole)
        with np.errstate(over="ignore"):
            rounded = np.float32(number) if self.dtype == "float" else number
        if isnan(rounded) or isinf(rounded):
            name = "NAN" if isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
            return name if self.dtype == "float" else f"(double){name}"
        return f"{rounded!s}f" if self.dtype == "float" else repr(number)

    def _operation(self, node: Operation) -> Text:
        op, args, (kind, lanes) = node.op, node.args, node.type
        if op == "/" and self.dtype == "int":
            op = "truncating_divide"
        if op in _INFIX:
            level = _INFIX[op]
            return f"{self.value(args[0], level)} {op} {self.value(args[1], level + 1)}", level
        if op in _COMPARISONS:
            test = f"{self.value(args[0], SUM)} {op} {self.value(args[1], SUM)}"
            # Clang and GCC disagree on the type of a comparison of 64-bit lanes.
            wide = lanes > 1 and self.dtype == "double"
            return (f"({self.type(node.type)})({test})", UNARY) if wide else (test, TEST)
        match op, args:
            case "&&" | "||", _:
                sides = [self._conjunct(op, arg, lanes) for arg in args]
                return f" {op if lanes == 1 else op[0]} ".join(sides), TEST
            case "!" | "neg", (arg,):
                sign = "-" if op == "neg" else "!" if lanes == 1 else "~"
                return sign + self.value(arg, ATOM), UNARY
            case "seldom", (arg,):
                return f"__builtin_expect({self.value(arg)}, 0)", ATOM
            case "list", _:
                return f"({self.type(node.type)}){{{', '.join(map(self.value, args))}}}", UNARY
            case "convert", (arg,):
                return f"({self.type(node.type)}){self.value(arg, UNARY)}", UNARY
            case "select", (condition, then, otherwise) if condition.type.lanes == 1:
                arms = f"{self.value(then, SUM)} : {self.value(otherwise, SUM)}"
                return f"{self.value(condition, TEST)} ? {arms}", CHOICE
            case "splat", (arg,) if kind is Kind.TRUTH:
                return self._call("splat_integer", lanes, f"-({self.value(arg)})")
            case "select" | "splat", _ if kind is not Kind.REAL:
                op = f"{op}_integer"
        spelt = [self._address(a) if a in addresses(node) else self.value(a) for a in args]
        lanes = max([lanes, *(arg.type.lanes for arg in args)])
        return self._call(_LIBRARY_NAMES.get(op, op), lanes, *spelt)

    def _conjunct(self, op: str, arg: Value, lanes: int) -> str:
        chained = lanes == 1 and isinstance(arg, Operation) and arg.op in (op, *_COMPARISONS)
        return self.value(arg, TEST if chained else UNARY)

    def _address(self, cell: Value) -> str:
        return f"&{self.value(cell)}"

    def _call(self, function: str, lanes: int, *args: str) -> Text:
        return f"{self.library.function(function, lanes)}({', '.join(args)})", ATOM

    def _index(self, index: Index) -> Text:
        if index.atom:
            return self._atom(index.atom)
        parts = []
        for atom, n in sorted(index.terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            factor = _bracket(self._atom(atom), PRODUCT if n == 1 else UNARY)
            parts.append((n < 0, factor if abs(n) == 1 else f"{abs(n)} * {factor}"))
        if index.offset or not parts:
            first = bool(parts) and parts[0][0] and index.offset > 0
            parts.insert(0 if first else len(parts), (index.offset < 0, str(abs(index.offset))))
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
        text = text[3:] if text[1] == "+" else f"-{text[3:]}"
        return text, ATOM if text.isdigit() else SUM

    def _atom(self, atom: ix.Atom) -> Text:
        match atom:
            case ix.Var() | ix.Size():
                return self.integer(atom), ATOM
            case ix.Product(factors):
                return " * ".join(_bracket(self._atom(f), UNARY) for f in factors), PRODUCT
            case ix.Extreme(op, left, right):
                return self._call(f"index_{op}", 1, self.index(left), self.index(right))
        assert isinstance(atom, ix.Quotient | ix.Remainder), atom
        sign, name = ("/", "quotient") if isinstance(atom, ix.Quotient) else ("%", "remainder")
        if (atom.divisor.value or 0) > 0 and nonnegative(atom.dividend, self.ranges):
            return f"{self.index(atom.dividend, UNARY)} {sign} {atom.divisor.value}", PRODUCT
        return self._call(name, 1, self.index(atom.dividend), self.index(atom.divisor))


def _bracket(text: Text, at_least: int) -> str:
    return text[0] if text[1] >= at_least else f"({text[0]})"
